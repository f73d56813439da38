"""Periodic cells: Ewald's sum, the networks' boundary conditions, and Hartree-Fock's energy."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import KEY, TINY, optimised, random_params, slow

from nnvmc.chemistry import mean_field
from nnvmc.chemistry.bloch import BlochOrbitals
from nnvmc.hamiltonian.coulomb import Coulomb, PeriodicCoulomb
from nnvmc.hamiltonian.kinetic import Kinetic
from nnvmc.hamiltonian.non_local import NonLocal
from nnvmc.laplacian.forward import Forward
from nnvmc.laplacian.replay import Jvp
from nnvmc.observables.structure import Structure
from nnvmc.ops.elimination import slogdet
from nnvmc.runtime.chunking import Chunking
from nnvmc.sampling.chain import moved
from nnvmc.sampling.mala import Mala
from nnvmc.sampling.metropolis import Metropolis
from nnvmc.sampling.start import initial_positions
from nnvmc.systems.ewald import ewald_energy, ewald_sums
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.systems.lattice import Lattice
from nnvmc.systems.plane_waves import plane_waves
from nnvmc.types import Psi, Walkers
from nnvmc.vmc.pretrain import Target
from nnvmc.vmc.step import Vmc

pytestmark = pytest.mark.usefixtures("float64")

FCC, BCC = (1 - np.eye(3)) / 2, 0.5 - np.eye(3)
SKEW = "4,0,0; 1,3.6,0; -0.7,0.5,4.4"


def read(molecule, **keys):
    return SystemSettings(molecule, **({} if molecule == "gas" else {"unit": "bohr"}) | keys).read()


def ewald(rows, positions, charges, reach=None):
    lattice = Lattice.of(rows)
    sums = ewald_sums(lattice, len(charges), reach)
    return ewald_energy(sums, np.array(positions, float), np.array(charges), lattice.wrapped)


@pytest.mark.parametrize(
    ("rows", "expected"), [(np.eye(3), -0.8800594), (BCC, -0.8959293), (FCC, -0.8958736)]
)
def test_one_charge_in_its_background_has_madelungs_energy(rows, expected):
    rs = (3 * abs(np.linalg.det(3 * rows)) / (4 * np.pi)) ** (1 / 3)
    assert rs * ewald(3 * rows, [[0.1, 0.2, 0.3]], [1]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("rows", "nearest", "expected"), [(FCC, 0.5, -1.7475646), (np.eye(3), 0.75**0.5, -1.7626748)]
)
def test_a_pair_of_ions_has_madelungs_constant(rows, nearest, expected):
    energy = ewald(5 * rows, [[0, 0, 0], [2.5, 2.5, 2.5]], [1, -1])
    assert 5 * nearest * energy == pytest.approx(expected, abs=1e-6)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.floats(1, 12))
def test_the_sum_ignores_its_split_the_basis_and_the_images_and_adds_up(seed, stretch):
    rng = np.random.default_rng(seed)
    rows = np.diag([3, 3.5, 3 * stretch]) + 0.5 * rng.normal(size=(3, 3))
    positions, charges = rng.random((5, 3)) @ rows, rng.integers(-2, 3, 5)
    shears = np.triu(rng.integers(-3, 4, (3, 3)), 1) + np.eye(3)
    shifted = positions + rng.integers(-3, 4, (5, 3)) @ rows
    doubled = rows * [[2], [1], [1]], [*positions, *positions + rows[0]], [*charges] * 2
    found = [
        ewald(rows, positions, charges, 9.0),
        ewald(shears[::-1] @ rows, shifted, charges),
        ewald(*doubled) / 2,
    ]
    np.testing.assert_allclose(found, ewald(rows, positions, charges), atol=5e-6)


def test_rock_salt_and_the_gas_have_their_known_energies():
    rows = str((4.0 * FCC).tolist())
    solid = SystemSettings("Li 0 0 0; H 2 2 2", cell=rows, supercell="2,1,1").read()
    assert solid.nuclear_repulsion == pytest.approx(2 * -3.465252, abs=3e-6)
    for rs in 1, 5:
        energy = mean_field.energy(read("gas", electrons=14, rs=rs), "")
        assert energy / 14 == pytest.approx(1.120913 / rs**2 - 0.514379 / rs, abs=2e-6)
    assert mean_field.energy(read("gas", electrons=6, rs=1), "") is None


CASES = {
    "solid": {"molecule": "Li 0 0 0; H 2 1 2", "cell": SKEW},
    "twisted": {
        "molecule": "Li 0 0 0; H 2 1 2",
        "cell": "4,0,0; 9,3.6,0; 0,0,4",
        "twist": "0.5,0,0.5",
    },
    "gas": {"molecule": "gas", "electrons": 3, "rs": 1.5, "twist": "0,0.5,0"},
    "cores": {"molecule": "Mg 0 0 0", "cell": SKEW, "ecp": "ccecp", "twist": "0.5,0,0"},
}
QUICK = ("pairnet", "twisted"), ("ferminet", "gas")


@pytest.mark.parametrize(
    ("name", "case"), [x if x in QUICK else slow(*x) for x in itertools.product(TINY, CASES)]
)
def test_psi_obeys_the_twist_and_is_smooth_across_faces(name, case):
    molecule, ansatz = read(**CASES[case]), TINY[name].clone(layers=1)
    system, rows = molecule.system(float), np.array(molecule.lattice.vectors)
    params, vmc = random_params(ansatz, system), Vmc(ansatz, None, Forward(), None)
    r = np.tile(np.random.default_rng(0).random((system.n_electrons, 3)) @ rows, (6, 1, 1))
    r[1:4, 0] += rows
    r[4:, 1] = system.cell.vectors[0] * [[0.5 - 1e-9], [0.5 + 1e-9]] + 0.1 * system.cell.vectors[1]
    r[4:, 0] = 0.3 * system.cell.vectors[2]  # so that their pair is on a face too

    @jax.jit
    def values(r):
        psi = vmc.differentiated_psi(params, system)
        kinetic = (Kinetic(x).local(psi, system, r, KEY) for x in (Forward(), Jvp()))
        return *psi(r), PeriodicCoulomb().local(psi, system, r), *kinetic

    signs, *others = np.transpose([values(x) for x in r])
    np.testing.assert_array_equal(signs[1:4] / signs[0], 1 - 4 * np.array(molecule.lattice.twist))
    for x in others:
        np.testing.assert_allclose(x[1:4], x[0], atol=1e-7)
        assert x[4] == pytest.approx(x[5], abs=1e-5)
    np.testing.assert_allclose(*others[2:], rtol=1e-7)


@settings(max_examples=15)
@given(st.floats(1.5, 4), st.floats(4, 60), st.sampled_from(["0.5,0,0", "0,0.5,0", "0.5,0.5,0.5"]))
def test_a_chain_has_as_many_twisted_waves_in_any_vacuum(length, vacuum, twist):
    cell = f"{length},0,0; 0,{vacuum},0; 0,0,{vacuum}"
    molecule = read("He 0 0 0", cell=cell, twist=twist)
    k = molecule.system(float).cell.plane_waves[:, :3]
    signs = np.cos(k @ np.transpose(molecule.lattice.vectors))
    np.testing.assert_allclose(signs, [1 - 4 * np.array(molecule.lattice.twist)] * 32, atol=1e-9)


def test_the_gas_starts_as_plane_waves_with_their_constant_kinetic_energy():
    molecule, ansatz = read("gas", electrons=14, rs=2), TINY["ferminet"].clone(layers=1)
    system = molecule.system(float)
    r = initial_positions(np.random.default_rng(0), system, 2)
    params = jax.jit(ansatz.init)(KEY, system, r[0])["params"]
    for spin in "up", "down":
        params["head"]["gas"][spin]["kernel"] *= 0
    vmc = Vmc(ansatz, None, Forward(), None)
    _, parts = jax.jit(vmc.energy_parts)(params, system, np.zeros((2, 2), "u4"), r)
    np.testing.assert_allclose(parts["kinetic"] / 14, 1.120913 / 4, atol=1e-6)
    assert len(plane_waves(molecule.lattice, 7)) == 19


def test_a_pseudopotential_acts_from_every_image_within_its_reach():
    """On a constant psi only the s channel is left, so each electron feels a sum over images."""
    molecule = read("C 0.2 0 0", cell="2,0,0; 0,2,0; 0,0,2.4", ecp="ccecp")
    system = molecule.system(float)
    r = initial_positions(np.random.default_rng(0), system, 1)
    images = np.array(list(itertools.product(range(-6, 7), repeat=3))) @ molecule.lattice.vectors
    d = np.linalg.norm(r[0, :, None] - system.coords - images, axis=-1).ravel()[:, None]
    local, s = (np.sum(c * d**n * np.exp(-a * d**2)) for c, n, a in system.cores.terms[0, :2].mT)

    def piece(*where):
        return NonLocal().local(lambda r: Psi(1.0, 0 * r.sum()), system, *where)

    found = jax.jit(lambda r: NonLocal().summed(piece, system, None, r, Chunking()))(r)
    assert found[0] == pytest.approx(s, abs=2e-4) and np.sum(d < system.cores.radii) > 4
    bare = dataclasses.replace(system, cores=None)
    with_cores, without = (PeriodicCoulomb().local(None, x, r[0]) for x in (system, bare))
    assert with_cores - without == pytest.approx(local, abs=1e-6)


def test_a_neutral_atom_in_a_large_cell_has_the_open_potential():
    r = np.array([[0.3, 0.2, -0.4], [-0.3, -0.2, 0.4]])  # without a dipole
    boxed = read("He 0 0 0", cell="60,0,0; 0,60,0; 0,0,60").system(float)
    expected = float(Coulomb().local(None, read("He 0 0 0").system(float), r))
    assert PeriodicCoulomb().local(None, boxed, r) == pytest.approx(expected, abs=1e-5)


def sampled(sampler, psi, system, n_steps, measure):
    """`measure` of each walker, averaged over the steps after a burn-in."""

    def step(walkers, key):
        walkers, acceptance = moved(sampler, key, psi, system, walkers)
        return sampler.adapt(walkers, acceptance), jax.vmap(measure)(walkers.r)

    start = Walkers(initial_positions(np.random.default_rng(0), system, sampler.walkers), 0.3)
    keys = jax.random.split(jax.random.key(0), 30 + n_steps)
    return np.asarray(
        jax.jit(lambda: jax.lax.scan(step, start, keys)[1], compiler_options=optimised())()
    )[30:]


@pytest.mark.parametrize(
    ("keys", "sampler"),
    [
        ({"molecule": "He 0.1 0 0", "supercell": "2,1,1", "twist": "0.5,0,0"}, Metropolis(256)),
        slow({"molecule": "H 0 0 0; H 1.4 0 0.2", "supercell": "1,3,1"}, Mala(256)),
        slow({"molecule": "H 0 0 0", "supercell": "1,1,3", "spin": -3}, Metropolis(256)),
        slow({"molecule": "Be 0 0 0", "ecp": "ccecp", "twist": "0,0,0"}, Metropolis(256)),
    ],
)
def test_a_bare_determinant_has_the_energy_of_pyscfs_periodic_hartree_fock(keys, sampler):
    molecule = read(cell=SKEW, **keys)
    system, solution = molecule.system(float), mean_field.solve(molecule, "6-31g")
    n, orbitals = system.n_electrons, BlochOrbitals.of(solution.orbitals, molecule.lattice)
    psi = jax.tree_util.Partial(
        Target.__call__, Target(orbitals, np.arange(n)[None], np.ones((1, n))), system
    )

    def energy(r):
        total = Kinetic(Jvp()).local(psi, system, r, KEY) + PeriodicCoulomb().local(psi, system, r)
        if system.cores is not None:
            sites = jnp.arange(len(system.cell.core_images))
            each = jax.vmap(lambda i, s: NonLocal().local(psi, system, r, i, s), (None, 0))
            total += sum(each(i, sites).sum() for i in range(n))
        return total

    by_walker = sampled(sampler, psi, system, 40, energy).mean(0)
    error = by_walker.std() / len(by_walker) ** 0.5
    assert solution.converged and error < 0.04
    assert by_walker.mean() == pytest.approx(solution.energy, abs=4 * error)


def test_the_structure_factor_of_plane_waves_counts_the_free_states():
    """S(q) is the share of the occupied k for which k + q is empty."""
    molecule = read("gas", electrons=7, spin=7, rs=1.0)
    system, observable = molecule.system(float), Structure(molecule)
    waves = plane_waves(molecule.lattice, 7)[:7]

    def psi(r):
        return Psi(*slogdet(jnp.cos(r @ waves[:, :3].T - waves[:, 3])))

    for r in sampled(Metropolis(256), psi, system, 60, lambda r: r):
        observable.sums.add(observable.local({"r": r}))
    k = np.where(waves[:, 3:], -waves[:, :3], waves[:, :3])
    gaps = k[:, None, None] + observable.waves[:, None] - k
    expected = np.mean(np.abs(gaps).sum(-1).min(2) > 1e-9, 0)
    values, errors = observable.means.estimate(observable._factor)
    assert np.all(np.abs(values - expected) < 4.5 * errors) and errors.max() < 0.02
    limit = -np.log(1 - expected[0]) / np.sum(observable.waves[0] ** 2)
    correction, error = observable.estimates()["finite_size"]
    assert correction == pytest.approx(28 * np.pi / molecule.lattice.volume * limit, abs=4 * error)
