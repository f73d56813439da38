"""PauliNet: its equations in NumPy and PySCF, its cusps, its baseline, and its neighbour lists."""

import dataclasses
import functools
import logging
import shutil
from unittest import mock

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest
from pyscf import mcscf, scf
from support import (
    KEY,
    PAULINET,
    configured,
    optimised,
    positions,
    random_params,
    slow,
    tiny_config,
    with_baseline,
)

import nnvmc
from nnvmc.ansatz.paulinet import PauliNet
from nnvmc.chemistry import hartree_fock
from nnvmc.chemistry.recipe import Recipe
from nnvmc.config.schema import resolve
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import fresh_walkers
from nnvmc.laplacian.forward import Forward
from nnvmc.laplacian.replay import Jvp
from nnvmc.layers.precision import Precision
from nnvmc.ops import neighbours
from nnvmc.ops.arithmetic import Arithmetic
from nnvmc.ops.filters import Matrix
from nnvmc.optim.scores import Scores
from nnvmc.optim.ties import untied_layers
from nnvmc.sampling.metropolis import Metropolis
from nnvmc.sampling.start import initial_positions
from nnvmc.storage.history import read_history
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.train import dry_run, train
from nnvmc.types import State, System, Walkers
from nnvmc.vmc.step import Vmc

pytestmark = pytest.mark.usefixtures("float64")

CASSCF = PAULINET.clone(active_electrons=3, active_orbitals=4, ci_threshold=0.002)
WATER = "O 0 0 0; H 0.9 0.3 0.1; H -0.2 1 0.3"


def chain(n, spacing=1.0):
    return "; ".join(f"H 0 0 {spacing * i}" for i in range(n))


def wave_function(ansatz, molecule, **options):
    system = with_baseline(ansatz, molecule, **options)
    params = random_params(ansatz, system)
    if "cusp_changes" in params:
        params["cusp_changes"] *= 12.8
    return system, params, jax.jit(lambda r: ansatz.apply({"params": params}, system, r))


def test_the_parameter_count_on_lih_is_the_published_codes():
    shapes = random_params(PauliNet(), with_baseline(PauliNet(), "LiH"))
    assert sum(x.size for x in jax.tree.leaves(shapes)) == 145_619


def test_the_gradients_pass_never_rounds_the_baselines_orbitals_to_tf32():
    """On a GPU that made one H2 update in seven infinite."""
    ansatz = PauliNet(active_electrons=2, active_orbitals=2, layers=0)
    system, params, _ = wave_function(ansatz, "H2")
    r = positions(system, 1)
    scores = Scores(ansatz, params, system, r, Precision("mixed"))
    equations = jax.make_jaxpr(scores.log_abs)(params, system, r[0]).eqns
    products = {e.params["precision"] for e in equations if e.primitive.name == "dot_general"}
    assert products == {(jax.lax.Precision.HIGHEST,) * 2}


def corrected_orbitals(mole, coefficients, shifts, r):
    """The cusp correction as it is published, on PySCF's own basis functions."""
    nuclei, z = mole.atom_coords(), mole.atom_charges()
    phi = mole.eval_gto("GTOval", r) @ coefficients
    for atom, centre in enumerate(nuclei):
        gaps = np.linalg.norm(nuclei - centre, axis=1) / (1 / z + 1 / z[atom])
        rho = min(1, *np.delete(gaps, atom)) / z[atom]
        is_s = np.array([x[0] == atom and x[2][-1] == "s" for x in mole.ao_labels(fmt=False)])

        def s(distance, is_s=is_s, centre=centre):
            rows = mole.eval_gto("GTOval_sph_deriv2", [centre + np.array([distance, 0, 0])])
            return rows[[0, 1, 4], 0] * is_s @ coefficients

        whole = (mole.eval_gto("GTOval", [centre]) @ coefficients)[0]
        for mu in np.flatnonzero(abs(s(0)[0]) > 1e-6):
            plain, (edge, slope, curvature) = s(0)[0, mu], s(rho)[:, mu]
            s0 = (1 + shifts[atom, mu]) * plain
            c = 2 * s0 - edge if s0 * edge > 0 and abs(s0) < abs(edge) else 2 * edge - s0
            cusp = -z[atom] * (whole[mu] + shifts[atom, mu] * plain) / (s0 - c)
            wanted = [np.log(abs(s0 - c)), cusp, np.log(abs(edge - c)), slope / (edge - c)]
            wanted.append(curvature / (edge - c) - wanted[-1] ** 2)
            powers = [np.polynomial.Polynomial.basis(k) for k in range(5)]
            conditions = [(0, 0), (1, 0), (0, rho), (1, rho), (2, rho)]
            quartic = np.linalg.solve(
                [[p.deriv(d)(x) for p in powers] for d, x in conditions], wanted
            )
            for i, distance in enumerate(np.linalg.norm(r - centre, axis=1)):
                if distance < rho:
                    new = c + np.sign(s0) * np.exp(np.polyval(quartic[::-1], distance))
                    phi[i, mu] += new - s(distance)[0, mu]
    return phi


def schnet(p, system, r, cutoff):
    def filter_at(weights, a, b):
        d, q = np.linalg.norm(a - b), (np.arange(6) + 0.5) / 6
        basis = d**2 * np.exp(-d) * np.exp(-((d - 10 * q**2) ** 2) / ((1 + 10 * q) / 7) ** 2)
        x = min(d / cutoff, 1)
        return perceptron(weights, ["hidden", "output"], basis) * (
            1 - 10 * x**3 + 15 * x**4 - 6 * x**5
        )

    up = np.arange(len(r)) < system.n_up
    x = p["spins"][np.where(up, 0, -1)]
    for layer in range(2):
        h, z = x @ p[f"message_{layer}"]["kernel"], {}
        for i in range(len(r)):
            edges = [("same" if up[i] == up[j] else "opposite", r[j], h[j]) for j in range(len(r))]
            del edges[i]
            edges += [("nuclear", *pair) for pair in zip(system.coords, p["nuclei"], strict=True)]
            for kind, origin, features in edges:
                w = filter_at(p[f"filter_{kind}_{layer}"], r[i], origin)
                z.setdefault(kind, np.zeros_like(h))[i] += w * features
        sums = np.hstack([z[kind] for kind in ("same", "opposite", "nuclear") if kind in z])
        x = x + sums @ p[f"update_{layer}"]["kernel"]
    return x


def perceptron(p, names, x):
    for k, name in enumerate(names):
        x = (np.log(1 + np.exp(x)) - np.log(2) if k else x) @ p[name]["kernel"]
        x = x + p[name].get("bias", 0)
    return x


@pytest.mark.parametrize(("spin", "cutoff"), [(1, None), (-1, 2.5), (3, None)])
def test_value_equals_the_equations(spin, cutoff):
    system, p, psi = wave_function(CASSCF.clone(cutoff=cutoff), "LiH", charge=1, spin=spin)
    molecule = SystemSettings("LiH", charge=1, spin=spin).read()
    mole, baseline = hartree_fock.pyscf_molecule(molecule, CASSCF.basis), system.baseline
    r = positions(system, 1)[0]
    r[:2] = system.coords + np.array([[0.1, 0.05, -0.1], [0.3, -0.4, 0.2]])  # inside both spheres

    x, layers = schnet(p["schnet"], system, r, cutoff or np.inf), ["dense_0", "dense_1", "dense_2"]
    phi = corrected_orbitals(mole, baseline.orbitals.coefficients, p["cusp_changes"] / 128, r)
    phi *= 1 + 2 * np.tanh(perceptron(p["backflow"], layers, x) / 4)
    terms = baseline.weights + np.sign(baseline.weights) * p.get("ci_changes", 0)
    for name, rows in system.spin_channels.items():
        strings = baseline.strings[name]
        terms *= [np.linalg.det(phi[rows][:, strings.occupied[k]]) for k in strings.chosen]
    jastrow = perceptron(p["jastrow"], layers, x.sum(0))[0]
    for i, j in zip(*np.triu_indices(len(r), 1), strict=True):
        c = 0.25 if (i < system.n_up) == (j < system.n_up) else 0.5
        jastrow -= c / (10 * (1 + 10 * np.linalg.norm(r[i] - r[j])))
    sign, log_abs = psi(r)
    np.testing.assert_allclose(sign * np.exp(log_abs), np.exp(jastrow) * terms.sum(), rtol=1e-8)


def test_without_backflow_the_nodes_are_hartree_focks():
    """Beryllium's lie where two electrons of one spin are equally far from the nucleus."""
    r = np.random.default_rng(0).normal(size=(4, 3))
    r[1] *= np.linalg.norm(r[0]) / np.linalg.norm(r[1])
    sides = [r * np.array([[x], [1], [1], [1]]) for x in (1 - 1e-7, 1 + 1e-7)]
    for backflow in False, True:
        psi = wave_function(PAULINET.clone(backflow=backflow), "Be")[2]
        assert (psi(sides[0]).sign == psi(sides[1]).sign) == backflow


def test_symmetries_and_cusps():
    ansatz = PAULINET.clone(basis="cc-pvdz", cutoff=3.0)
    system, params, psi = wave_function(ansatz, WATER)
    r, axis = positions(system, 1)[0], np.array([0.6, 0.0, 0.8])
    sign, log_abs = psi(r)
    np.testing.assert_allclose(psi(r[[1, 0, *range(2, 10)]]), (-sign, log_abs), rtol=1e-9)
    moved = dataclasses.replace(system, coords=system.coords + axis)
    shifted = jax.jit(ansatz.apply)({"params": params}, moved, r + axis)
    np.testing.assert_allclose(shifted, (sign, log_abs), rtol=1e-9)

    def slope(place, node=False):
        """Of ln|psi|, averaged over two opposite directions, as `place` closes a gap."""
        near, far = (
            np.mean([psi(place(r.copy(), side * d * axis)).log_abs for side in (1, -1)])
            - node * np.log(d)
            for d in (1e-6, 2e-6)
        )
        return (far - near) / 1e-6

    def at(point, x, gap):
        x[0] = point + gap
        return x

    def beside(partner, x, gap):
        x[0], x[partner] = x[0] + gap / 2, x[0] - gap / 2
        return x

    for nucleus, charge in zip(system.coords, system.charges, strict=True):
        assert slope(functools.partial(at, nucleus)) == pytest.approx(-charge, abs=0.01)
    assert slope(functools.partial(beside, 5)) == pytest.approx(0.5, abs=0.01)
    assert slope(functools.partial(beside, 1), node=True) == pytest.approx(0.25, abs=0.01)


def test_orbitals_join_smoothly_even_where_a_sphere_reaches_past_the_middle_of_a_bond():
    system = with_baseline(PAULINET, WATER)
    cusps, (oxygen, hydrogen) = system.baseline.cusps, system.coords[:2]
    bond = np.linalg.norm(oxygen - hydrogen)
    assert cusps.radii[1] > bond / 2

    def on_bond(distance):
        r = (hydrogen + distance / bond * (oxygen - hydrogen))[None]
        return cusps.orbitals(system.baseline.orbitals, system, 0.1 + 0 * cusps.centre, r)

    jets = jax.jit(lambda d: (on_bond(d), jax.jacfwd(on_bond)(d), jax.hessian(on_bond)(d)))
    for distance in (cusps.radii[1], bond / 2, bond - cusps.radii[0]):
        np.testing.assert_allclose(jets(distance - 1e-9), jets(distance + 1e-9), atol=1e-4)


def test_an_s_part_that_is_as_large_at_the_surface_as_at_the_centre_keeps_its_cusp():
    system = with_baseline(PAULINET, "H2")
    gaussians, cusps = system.baseline.orbitals, system.baseline.cusps
    shifts = cusps.surface[0] / cusps.centre - 1
    r = system.coords[0] + np.linspace(0, 1, 10**4)[:, None] ** 2 * np.array(
        [0, 0.7, 0]
    )  # across the bond
    phi = np.asarray(jax.jit(type(cusps).orbitals)(cusps, gaussians, system, shifts, r))[:, 0]
    assert (phi[9] / phi[0] - 1) / np.linalg.norm(r[9] - r[0]) == pytest.approx(-1, abs=0.01)
    assert np.abs(phi).max() < 2 * abs(phi[0])


@pytest.mark.parametrize(
    ("molecule", "options", "active"),
    [(chain(4, 1.6), {}, 4), slow(chain(3, 1.6), {"spin": -1}, 3), slow(chain(4, 0.8), {}, None)],
    ids=["CASSCF", "open-shell CASSCF", "Hartree-Fock"],
)
def test_the_bare_baseline_has_pyscfs_energy(molecule, options, active):
    sizes = {"active_electrons": active, "active_orbitals": active, "ci_threshold": 1e-8}
    bare = PauliNet(basis="sto-3g", layers=0, cusps=False, **sizes)
    system = with_baseline(bare, molecule, **options)
    mole = hartree_fock.pyscf_molecule(SystemSettings(molecule, **options).read(), bare.basis)
    solution = scf.RHF(mole).run()
    expected = (mcscf.CASSCF(solution, active, active).run() if active else solution).e_tot

    r = initial_positions(np.random.default_rng(0), system, 8192)
    params = jax.jit(bare.init)(KEY, system, r[0]).get("params", {})
    step = Vmc(bare, Metropolis(moves=120, scaled=False), Forward(), None).evaluate_step
    step = jax.jit(step, compiler_options=optimised())
    state = State(np.int32(0), KEY, params, Walkers(r, np.array(0.5)), None)

    def deviations(weights):
        changed = dataclasses.replace(system, baseline=system.baseline._replace(weights=weights))
        energies = step(state, changed)[1]
        assert energies.std() / np.sqrt(len(r)) < 0.025
        return abs(energies.mean() - expected) / energies.std() * np.sqrt(len(r))

    weights = system.baseline.weights
    assert deviations(weights) < 3.5
    if active == 4:
        assert deviations(np.where(np.arange(len(weights)) == 1, -weights, weights)) > 5


@pytest.mark.parametrize(
    ("ansatz", "molecule", "options"),
    [(CASSCF.clone(cutoff=2.5), "LiH", {"charge": -1}), slow(PAULINET, "H", {"spin": -1})],
    ids=["open shell", "one electron"],
)
def test_the_forward_laplacian_equals_autodiffs(ansatz, molecule, options):
    system, params, _ = wave_function(ansatz, molecule, **options)
    r = positions(system, 3)
    r[0, 0] = system.coords[0] + 0.05
    forward, replayed = (
        jax.jit(Vmc(ansatz, None, laplacian, None).local_energies)(KEY, params, system, r)
        for laplacian in (Forward(), Jvp())
    )
    np.testing.assert_allclose(forward, replayed, rtol=1e-9)


@hypothesis.settings(max_examples=8)
@hypothesis.given(st.integers(0, 2**32 - 1), st.floats(0.5, 6))
def test_a_list_holds_exactly_the_edges_within_the_cutoff_or_says_that_it_overflowed(seed, cutoff):
    system, slots = System(np.zeros((1, 3)), np.ones(1), 7, 5), 3
    r = 2 * positions(system, 1, seed)[0]
    with Arithmetic(list_slots=(slots, None)).scope():
        found = neighbours.electron_neighbours(system, jax.numpy.asarray(r), cutoff)
    longest = 0
    for kind, rows in found.listed.items():
        for i, row in enumerate(np.asarray(rows).tolist()):
            near = [j for j in range(12) if j != i and np.linalg.norm(r[i] - r[j]) < cutoff]
            near = [j for j in near if ((i < 7) == (j < 7)) == (kind == "same")]
            assert row == [*near, *[-1] * slots][:slots]
            longest = max(longest, len(near))
    assert found.overflow == (longest > slots)
    assert neighbours.longest_segments(system, r, cutoff)[0] == longest


@pytest.mark.slow
def test_lists_change_no_energy_whether_or_not_they_overflow():
    ansatz = PAULINET.clone(basis="sto-3g", cutoff=3.0)
    system, params, _ = wave_function(ansatz, chain(8))
    spread = system.coords[[0, 2, 4, 6, 1, 3, 5, 7]] + 0.3 * positions(system, 2)
    crowded = np.stack([spread[0], system.coords.mean(0) + 0.3 * positions(system, 1)[0]])
    listed, all_pairs = (
        jax.jit(Vmc(ansatz, None, Forward(), None, list_slots=slots).local_energies).trace(
            KEY, params, system, spread
        )
        for slots in ((3, 3), (None, None))
    )
    assert str(listed.jaxpr).count("cond[") == 4  # real branches, so all pairs can be skipped
    listed, all_pairs = listed.lower().compile(), all_pairs.lower().compile()
    for r, overflows in ((spread, False), (crowded, True)):
        longest = np.max([neighbours.longest_segments(system, x, 3.0) for x in r], 0)
        assert list(longest > (3, 3)) == [overflows] * 2
        arguments = KEY, params, system, r
        np.testing.assert_allclose(listed(*arguments), all_pairs(*arguments), rtol=1e-10)


def test_kfacs_records_give_the_whole_gradient_of_every_filter():
    system, params, _ = wave_function(PAULINET.clone(layers=1, cusps=False), "Li")
    weights = np.array([0.3, -1.0])

    @jax.jit
    def both_ways(params, r):
        scores = Scores(PAULINET.clone(layers=1, cusps=False), params, system, r)
        assert untied_layers(scores) == scores.sites.keys()
        records, others = scores.factored()
        assert set(others) == {("schnet", "spins"), ("schnet", "nuclei")}
        return {path: x.gradient(weights) for path, x in records.items()}, scores.gradient(weights)

    recorded, gradient = both_ways(params, positions(system, 2))
    for path, matrix in recorded.items():
        layer = functools.reduce(dict.get, path, gradient)
        parts = [layer[name] for name in ("kernel", "bias") if name in layer]
        np.testing.assert_allclose(matrix, np.vstack(parts), atol=1e-12)


def test_scaled_half_weights_keep_their_digits_at_any_size():
    matrix = np.random.default_rng(0).normal(size=(9, 4)) * [1e-9, 1, 1e9, 0]
    entries, scales = Matrix.in_half(matrix)
    assert entries.dtype == np.float16
    assert np.all(np.abs(entries * scales - matrix) <= 2**-11 * np.abs(matrix).max(0))


def paulinet_config(workdir, **changes):
    return tiny_config(workdir, ansatz__name="paulinet", **changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"basis": "nonesuch"}, "Set ansatz.basis to another, such as cc-pvtz.$"),
        ({"active_orbitals": 4}, "needs both"),
        ({"active_orbitals": 4, "active_electrons": 2}, "Choose from: 1, 3."),
        ({"active_orbitals": 1, "active_electrons": 3}, "Choose from 2 to 9."),
    ],
)
def test_an_impossible_baseline_is_refused(tmp_path, changes, message):
    options = {f"ansatz__{key}": value for key, value in changes.items()}
    with pytest.raises(nnvmc.InputError, match=message):
        train(paulinet_config(tmp_path / "run", **options))
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_cusps_train_calmly_under_the_default_optimiser(tmp_path):
    keys = {"ansatz__name": "paulinet", "ansatz__layers": 0, "sampler__walkers": 256}
    keys |= {"train__steps": 200, "train__rollbacks": 0, "evaluate__steps": 0}
    train(configured(workdir=tmp_path, system__molecule="Be", **keys))
    variances = np.median(read_history(tmp_path / "train.csv")["variance"].reshape(-1, 10), 1)
    assert variances.max() < 3  # it starts at 2 Ha^2, and steps that overshoot take it to 8


def test_a_run_starts_with_lists_that_hold_its_first_walkers():
    config = paulinet_config("unused", system__molecule=chain(40, 1.5), ansatz__cutoff=3.0)
    problem = Problem(resolve(config), SystemSettings(chain(40, 1.5)).read())
    system = problem.molecule.system(float)
    r = fresh_walkers(problem, 4).r
    longest = np.max([neighbours.longest_segments(system, x, 3.0) for x in r], 0)
    assert (longest < problem.vmc.list_slots).all() and max(problem.vmc.list_slots) < 20


def test_a_run_keeps_its_baseline_and_grows_its_lists(tmp_path, caplog):
    options = {"system__molecule": chain(4), "optimizer__name": "adam", "pretrain__steps": 5}
    options |= {"ansatz__active_electrons": 2, "ansatz__active_orbitals": 2, "ansatz__cutoff": 4}
    options |= {"ansatz__cusps": False, "sampler__burn_in": 0, "evaluate__steps": 0}
    too_short = mock.patch.object(Problem, "_first_slots", lambda self: (None, 1))
    with too_short, mock.patch.object(logging.getLogger("nnvmc"), "handlers", [caplog.handler]):
        result = train(paulinet_config(tmp_path / "run", **options))
    assert "lists are full" in caplog.text
    assert -2.6 < result.energy < -1.2
    assert not any("pre-training" in warning for warning in result.warnings)

    with mock.patch.object(Recipe, "solve", None):
        with too_short:  # again, so that no third step is compiled
            assert train(paulinet_config(tmp_path / "run", train__steps=9, **options)).steps == 9
        assert dry_run(paulinet_config(tmp_path / "next", init_from=tmp_path / "run", **options))
        shutil.copy(tmp_path / "run" / "params.npz", tmp_path)
        whole, exported = nnvmc.load(tmp_path / "run"), nnvmc.load(tmp_path / "params.npz")
    r = np.random.default_rng(0).normal(size=(2, 4, 3))
    np.testing.assert_array_equal(whole.log_psi(r), exported.log_psi(r))

    with np.load(tmp_path / "params.npz") as stored:
        np.savez(tmp_path / "cut.npz", **{k: x for k, x in stored.items() if "cusps/" not in k})
    with pytest.raises(nnvmc.InputError, match="lacks baseline/cusps/radii"):
        nnvmc.load(tmp_path / "cut.npz")
