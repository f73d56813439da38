"""FiRE: its equations, its sparse Laplacian, its low-rank updates, and lists that overflow."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from pyscf import scf
from scipy.special import expit, factorial2
from support import FIRE, KEY, optimised, random_params, slow, system_of, tiny_config

import nnvmc
from nnvmc.audit import audit
from nnvmc.chemistry import hartree_fock
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import fresh_params
from nnvmc.hamiltonian import non_local
from nnvmc.hamiltonian.ratios import ratios_afresh
from nnvmc.hamiltonian.spin import local_spin_squared
from nnvmc.laplacian.forward import Forward
from nnvmc.layers.orbitals import SharedEnvelopes
from nnvmc.ops.arithmetic import Arithmetic
from nnvmc.ops.low_rank import Determinants, Updates
from nnvmc.run.start.envelopes import with_fitted_envelopes
from nnvmc.run.start.pretraining_target import pretraining_target
from nnvmc.sampling.metropolis import Metropolis
from nnvmc.sampling.start import initial_positions
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.train import train
from nnvmc.types import Walkers
from nnvmc.vmc.pretrain import Target
from nnvmc.vmc.step import Vmc

pytestmark = pytest.mark.usefixtures("float64")


def chain(n_atoms, **options):
    return system_of("; ".join(f"H 0 0 {1.8 * i}" for i in range(n_atoms)), unit="bohr", **options)


def prepared(system, slots=(None, None), n_walkers=1):
    vmc = Vmc(FIRE, None, Forward(), None, list_slots=slots)
    params = jax.tree.map(lambda x: 0.6 * x, random_params(FIRE, system))
    params["cusps"] = jax.tree.map(lambda x: abs(x) + 0.5, params["cusps"])
    return vmc, params, initial_positions(np.random.default_rng(1), system, n_walkers)


def silu(x):
    return x * expit(x)


def in_numpy(p, system, r):
    """psi, pair by pair."""

    def dense(name, x, layers=p):
        return x @ layers[name]["kernel"] + layers[name].get("bias", 0)

    def filtered(w, kind, d):
        w, x = {k: v[kind] for k, v in w.items() if v.ndim > 1}, np.r_[np.linalg.norm(d), d]
        radial = np.exp(-((x[0] / np.exp(w["log_widths"])) ** 2)) @ w["radial"]
        beta = (silu(x @ w["first"] + w["first_bias"]) @ w["second"] + w["second_bias"]) * radial
        return beta, x * np.log1p(x[0]) / x[0]

    n, own = len(r), []
    for position in r:
        found = [filtered(p["nuclei"], k, position - x) for k, x in enumerate(system.coords)]
        x = np.r_[np.ravel([b for b, _ in found]), sum(np.outer(*y) for y in found).ravel()]
        x = dense("embedding", x)
        x = (x - x.mean()) / np.sqrt(x.var() + 1e-5) * p["norm"]["scale"] + p["norm"]["offset"]
        x = silu(dense("mix", dense("signal", x) * silu(dense("gate", x))))
        own.append(dense("ends", x).reshape(5, -1))

    spins = ["up" if i < system.n_up else "down" for i in range(n)]
    rows, y, jastrow, sums = [], 0, 0, {x: np.zeros((2, 4)) for x in spins}
    for i, spin in enumerate(spins):
        m = own[i][0].copy()
        for j in (j for j in range(n) if j != i):
            kind, distance = int(spins[j] != spin), np.linalg.norm(r[i] - r[j])
            a = p["cusps"]["alpha_opposite" if kind else "alpha_same"][0]
            jastrow -= (kind + 1) / 8 * a**2 / (a + distance)
            if (u := distance / FIRE.cutoff) < 1:
                beta, x = filtered(p["pairs"], kind, r[i] - r[j])
                gate = beta @ np.split(p["pairs"]["gates"], 2)[kind]
                z = np.r_[x, 1] @ np.split(p["pairs"]["geometry"], 2)[kind]
                fade = 1 - 15 * u**4 + 24 * u**5 - 10 * u**6
                m += fade * gate * silu(z + own[i][1 + kind] + own[j][3 + kind])
        h = silu(dense("electron_1", silu(dense("electron_0", m))))
        zeta = np.exp(p["envelopes"]["log_zeta"]) * np.geomspace(0.7, 5, 8)
        basis = np.exp(-zeta * np.linalg.norm(r[i] - system.coords, axis=1)[:, None])
        envelopes = [dense(f"{spin}_{k}", basis[k].ravel(), p["envelopes"]) for k in range(2)]
        rows.append(dense(spin, h).reshape(2, n) * envelopes)
        y += dense("jastrow_2", silu(dense("jastrow_1", silu(dense("jastrow_0", h)))))
        weights = np.exp(4 * np.tanh(dense("logits", h) / 4))[:, None]
        sums[spin] += weights * np.c_[dense("values", h).reshape(2, 3), [1, 1]]
    means = np.ravel([x[:, :3] / x[:, 3:] for x in sums.values()])
    y += dense("pooled_2", silu(dense("pooled_1", silu(dense("pooled_0", means)))))
    return np.exp(jastrow + y[0]) * (y[1] + n + 1) * np.linalg.det(np.swapaxes(rows, 0, 1)).sum()


@pytest.mark.parametrize(("n_atoms", "spin"), [(1, 1), (3, 3), slow(19, 1)])
def test_psi_and_its_laplacian_equal_the_equations_and_the_hessians_trace(n_atoms, spin):
    """19 electrons take their messages in rounds, and their jets go by lists."""
    system = chain(n_atoms, spin=spin)
    vmc, params, (r,) = prepared(system, (12, 12) if n_atoms > 12 else (None, None))
    r[-1] = r[0] + FIRE.cutoff * np.array([0.6, 0, 0.8]) * (n_atoms > 1)  # a pair at the cutoff

    @jax.jit
    def both(r):
        def log_abs(r):
            return vmc.psi(params, system, r).log_abs

        gradient, hessian = jax.linearize(jax.grad(log_abs), r)
        trace = jax.lax.map(
            lambda v: jnp.sum(v * hessian(v)), jnp.eye(r.size).reshape(-1, *r.shape)
        )
        psi = vmc.differentiated_psi(params, system)
        found = Forward()(KEY, lambda r: psi(r).log_abs, r)
        return vmc.psi(params, system, r), found, trace.sum() + jnp.sum(gradient**2)

    (sign, log_abs), found, expected = jax.device_get(both(r))
    assert sign * np.exp(log_abs) / in_numpy(params, system, r) == pytest.approx(1, abs=1e-9)
    assert found == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("movers", [[3], [2, 7]], ids=["one", "two"])
def test_ratios_and_updated_inverses_equal_a_fresh_evaluation(movers):
    system = chain(14)
    vmc, params, (r,) = prepared(system, (8, 8))
    psi, movers = vmc.sampled_psi(params, system), np.array(movers)
    moved = r.copy()
    moved[movers] += np.random.default_rng(0).normal(size=(len(movers), 3))

    @jax.jit
    def caches(is_taken):
        old = psi.cached(jnp.array(r))
        updated = psi.changed(old, psi.proposed(movers, moved[movers])).applied(old, is_taken)
        return updated, psi.cached(jnp.where(is_taken, moved, r))

    for is_taken in (True, False):
        for found, expected in zip(*map(jax.tree.leaves, caches(is_taken)), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-8 * np.abs(expected).max())
    found = caches(True)[0].psi
    assert found.sign * np.exp(found.log_abs) / in_numpy(params, system, moved) == pytest.approx(1)


def test_replacing_rows_equals_numpy():
    rng = np.random.default_rng(0)
    matrices, rows, listed = rng.normal(size=(2, 6, 6)), rng.normal(size=(2, 3, 6)), [4, 1, -1]
    old = Determinants.of(matrices)
    new = old.replaced(jnp.array(listed), jnp.array(rows)).applied(old, True)
    matrices[:, listed[:2]] = rows[:, :2]
    np.testing.assert_allclose(new.signs * np.exp(new.logs), np.linalg.det(matrices))
    np.testing.assert_allclose(new.duals.mT, np.linalg.inv(matrices), atol=1e-10)


@pytest.mark.parametrize(("element", "ecp"), [("Be", None), slow("C", "ccecp")])
def test_a_walker_whose_lists_overflow_is_repeated_and_drops_no_pair(element, ecp):
    system = system_of(f"{element} 0 0 0; {element} 0 0 4.5", unit="bohr", ecp=ecp)
    vmc, params, r = prepared(system, (5, 5), 6)
    r[0] = system.coords[0] + 0.3 * (r[0] - r[0].mean(0))
    keys = np.zeros((len(r), 2), np.uint32)
    quick = jax.jit(vmc._energy_parts)(params, system, keys, r)[0]
    assert np.isnan(quick[0]) and np.isfinite(quick).any()

    whole = dataclasses.replace(vmc, list_slots=(None, None))
    expected = jax.jit(whole.batch_energies)(params, system, keys, r)
    np.testing.assert_allclose(jax.jit(vmc.batch_energies)(params, system, keys, r), expected)


def test_the_non_local_term_and_the_spin_take_the_same_ratios_from_the_cache():
    system = system_of("B 0 0 0; Al 0 0 2", ecp="ccecp", spin=0)
    vmc, params, (r,) = prepared(system)
    psi, r = vmc.sampled_psi(params, system), jnp.array(r)
    electrons, nuclei = np.nonzero(
        np.linalg.norm(r[:, None] - system.coords, axis=-1) < system.cores.radii
    )
    assert {0, 1} <= set(nuclei)
    cube = np.concatenate([non_local.TETRAHEDRON, -non_local.TETRAHEDRON])

    def afresh(electron, nucleus):
        points, factors = non_local.on_sphere(system, r[electron], nucleus, cube)
        terms = factors * ratios_afresh(psi, r)(jnp.full((8, 1), electron), points[:, None])
        return jnp.where(nucleus == 1, terms.mean(), terms[:4].mean())  # only Na has a p channel

    @jax.jit
    def both():
        cached = (
            non_local.CachedNonLocal().local(psi, system, r),
            local_spin_squared(psi, system, r),
        )
        fresh = jax.vmap(afresh)(electrons, nuclei).sum(), local_spin_squared(psi.psi, system, r)
        return cached, fresh

    np.testing.assert_allclose(*both(), rtol=1e-8)


@pytest.mark.parametrize(("which", "degree"), [([0], 2), ([0, -1], 3), (range(5), 5)])
def test_the_tetrahedra_average_polynomials_exactly(which, degree):
    corners = non_local._TETRAHEDRA[list(which)].reshape(-1, 3)
    for powers in itertools.product(range(degree + 1), repeat=3):
        if sum(powers) <= degree:
            odd = np.prod([factorial2(n - 1) if n else 1 for n in powers])
            exact = 0 if np.any(np.mod(powers, 2)) else odd / factorial2(sum(powers) + 1)
            assert np.prod(corners**powers, 1).mean() == pytest.approx(exact, abs=1e-12)


def swept(psi, system, n_steps=40):
    """Positions (steps, walkers, electrons, 3) after a burn-in, and the acceptance."""

    def step(walkers, key):
        walkers, acceptance = Metropolis().move_psi(key, psi, system, walkers)
        return walkers, (walkers.r, acceptance)

    start = Walkers(initial_positions(np.random.default_rng(0), system, 512), 0.5)
    keys = jax.random.split(jax.random.key(0), 20 + n_steps)
    r, acceptance = jax.jit(
        lambda: jax.lax.scan(step, start, keys)[1], compiler_options=optimised()
    )()
    return np.asarray(r[20:]), float(acceptance.mean())


def mean_and_error(values):
    by_walker = values.mean(0)
    return by_walker.mean(0), by_walker.std(0) / len(by_walker) ** 0.5


def test_sweeps_and_jumps_sample_hartree_focks_density():
    molecule = SystemSettings("LiH").read()
    system, orbitals = molecule.system(float), hartree_fock.solve(molecule, "6-31g").orbitals
    target = Target(orbitals, np.arange(4)[None], np.ones((1, 4)))
    psi = Updates.of(lambda name: Partial(getattr(target, name), system), Arithmetic())
    r, _ = swept(psi, system)
    mean, error = mean_and_error(np.stack([r[..., 2].sum(2), (r**2).sum((2, 3))], -1))
    solution = scf.RHF(hartree_fock.pyscf_molecule(molecule, "6-31g")).run()
    operators = solution.mol.intor("int1e_r")[2], solution.mol.intor("int1e_r2")
    assert np.all(np.abs(mean - [np.sum(x * solution.make_rdm1()) for x in operators]) < 4 * error)


def test_each_envelope_starts_as_the_orbital_that_it_is_to_become(tmp_path):
    ions = {"system__molecule": "Li 0 0 0; He 0 0 5", "system__charge": 1, "system__spin": 0}
    problem = Problem.from_config(tiny_config(tmp_path, ansatz__name="fire", **ions))
    system, target = problem.system, pretraining_target(problem, False)
    params = with_fitted_envelopes(problem, fresh_params(problem), target)["envelopes"]
    r = (system.coords[:, None] + np.outer([0.3, 0.6], [1, 0, 0])).reshape(4, 3)
    distances = np.linalg.norm(r[:, None] - system.coords, axis=-1)
    envelopes = SharedEnvelopes(FIRE.determinants).apply(
        {"params": params}, system, distances, system.is_up
    )
    wanted = np.abs(target.orbitals.values(system, r))
    np.testing.assert_allclose(np.abs(envelopes).mean(1), wanted, rtol=0.35, atol=0.01)


@pytest.mark.slow
def test_refusing_moves_that_overflow_keeps_the_distribution():
    system, found = chain(6), []
    for slots in (None, None), (2, 2):
        vmc, params, _ = prepared(system, slots)
        r, acceptance = swept(vmc.swept_psi(params, system), system, 200)
        pairs = np.sum(np.linalg.norm(r[:, :, None] - r[..., None, :], axis=-1) < 3, (2, 3))
        found.append((*mean_and_error(pairs), acceptance))
    (whole, error, usual), (short, other_error, rare) = found
    assert rare < 0.9 * usual
    assert short == pytest.approx(whole, abs=4 * np.hypot(error, other_error))


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer__name": "adam"},
        {"optimizer__name": "spring", "evaluate__observables": "all", "precision": "mixed"},
        {"sampler__name": "mala", "laplacian__name": "jvp", "train__spin_penalty": 0.1},
    ],
)
def test_a_run_with_a_pseudopotential_loads_and_is_audited(changes, tmp_path):
    keys = {"system__molecule": "LiH", "system__ecp": "ccecp", "system__ecp_elements": "Li"}
    result = train(tiny_config(tmp_path, ansatz__name="fire", pretrain__steps=4, **keys | changes))
    assert np.isfinite(result.energy) and not any("not finite" in x for x in result.warnings)
    wf = nnvmc.load(tmp_path)
    assert np.isfinite(wf.local_energy(wf.sample(4))).all()
    row = audit(tmp_path, 2, modes=["mixed"])["modes"]["mixed"]
    assert row["drift_log_psi"] < row["largest_drift_log_psi"] < 1e-3 and row["noise_mha"] < 10
