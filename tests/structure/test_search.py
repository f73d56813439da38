"""The search and the frequencies, on surfaces of known form with noise added."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyscf import gto, scf
from pyscf.hessian import thermo
from scipy.spatial.transform import Rotation

from nnvmc.chemistry.guide import Guide
from nnvmc.structure.search import FEWEST_TO_AVERAGE, Sample, locate
from nnvmc.structure.vibrations import Plan, analyse
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.systems.motions import internal_motions, masses_of
from nnvmc.systems.units import WAVENUMBERS_PER_HARTREE

DEPTH, RANGE, LENGTH = 0.174, 1.03, 1.4
BOND = np.array([[0, 0, 0], [0.9, 0.8, 1.2]])


def morse(coords, depth=DEPTH, a=RANGE, length=LENGTH):
    """The forces of a Morse bond between each pair."""
    gaps = coords[:, None] - coords
    d = np.linalg.norm(gaps, axis=-1) + np.eye(len(coords))
    x = np.exp(-a * (d - length))
    return -np.sum((2 * depth * a * x * (1 - x) / d)[..., None] * gaps, 1)


def model(coords):
    """As far off as Hartree-Fock is."""
    return morse(coords, 0.2, 1.0, 1.385)


def hessian_of(forces, coords):
    nudges = 1e-4 * np.eye(coords.size).reshape(-1, *coords.shape)
    return np.array([(forces(coords - x) - forces(coords + x)).ravel() / 2e-4 for x in nudges])


def sample(coords, rng, stated, hidden=0.0):
    noise = np.hypot(stated, hidden) * rng.normal(size=coords.shape)
    return Sample(coords, morse(coords) + noise, stated**2 * np.eye(coords.size), 100)


def search(coords, rng, *noise):
    samples = []
    while len(samples) < 60:
        samples.append(sample(coords, rng, *noise))
        minimum = locate(samples, hessian_of(model, coords))
        if len(minimum.weights) == FEWEST_TO_AVERAGE:
            return minimum
        coords = minimum.coords
    raise AssertionError("the search does not arrive")


def vibrations(minimum, rng, *noise):
    centre, masses = minimum.coords, masses_of("H" * len(minimum.coords))
    hessian = hessian_of(model, centre)
    plan = Plan.of(centre, masses, hessian, lambda x: model(centre + x.reshape(-1, 3)).ravel())
    samples = [sample(centre + shift, rng, *noise) for shift in 2 * plan.round]
    return analyse(plan, samples, masses, minimum)


@pytest.mark.parametrize("noise", [(1e-3, 0), (7e-4, 1e-3)], ids=["stated", "partly hidden"])
def test_the_error_bars_of_a_morse_bond_cover_the_truth_as_they_claim(noise):
    exact = RANGE * np.sqrt(4 * DEPTH / masses_of("H")[0]) * WAVENUMBERS_PER_HARTREE
    scores = []
    for seed in range(150):
        minimum = search(BOND, rng := np.random.default_rng(seed), *noise)
        length = np.linalg.norm(gap := minimum.coords[1] - minimum.coords[0])
        along = np.concatenate([-gap, gap]) / length
        found = vibrations(minimum, rng, *noise)
        bond = (length - LENGTH) / np.sqrt(along @ minimum.covariance @ along)
        scores.append([bond, (found.frequencies[0] - exact) / found.errors[0]])
    assert np.all(np.abs(np.mean(scores, 0)) < 0.35)
    np.testing.assert_allclose(np.mean(np.abs(scores) < 1, 0), 0.68, atol=0.11)


@pytest.mark.parametrize("third", [[0.3, 2.0, 0.1], [3.1, 0, 0]], ids=["scalene", "a line"])
def test_three_atoms_end_as_an_equilateral_triangle_with_its_frequencies(third):
    rng, start = np.random.default_rng(0), np.array([[0, 0, 0], [1.6, 0, 0], third], float)
    minimum = search(start, rng, 1e-6)
    sides = np.linalg.norm(minimum.coords - np.roll(minimum.coords, 1, 0), axis=1)
    np.testing.assert_allclose(sides, LENGTH, atol=3e-4)
    squares = np.array([1.5, 1.5, 3]) * 2 * DEPTH * RANGE**2 / masses_of("H")[0]
    expected = np.sqrt(squares) * WAVENUMBERS_PER_HARTREE
    np.testing.assert_allclose(vibrations(minimum, rng, 1e-6).frequencies, expected, rtol=2e-3)


def test_a_bias_that_all_samples_share_widens_the_bonds_error_bar_but_not_the_goals():
    coords, rng = np.outer([0, 1], [LENGTH, 0, 0]), np.random.default_rng(0)
    samples = [sample(coords, rng, 1e-6) for _ in range(20)]
    minimum = locate(samples, hessian_of(morse, coords), bias=1e-3)
    stretch = np.array([-1, 0, 0, 1, 0, 0])
    error = (stretch @ minimum.covariance @ stretch) ** 0.5
    assert error == pytest.approx(1e-3 / (2 * DEPTH * RANGE**2), rel=0.01)
    assert minimum.force_error < 1e-6


def test_a_saddle_point_has_imaginary_frequencies():
    line = np.outer([-1, 0, 1], [1.255, 0, 0])
    minimum = locate([sample(line, np.random.default_rng(0), 1e-6)], hessian_of(model, line))
    found = vibrations(minimum._replace(coords=line), np.random.default_rng(0), 1e-6)
    assert minimum.curvature < 0
    assert np.sign(found.frequencies).tolist() == [-1, -1, 1, 1]


@given(st.integers(1, 6), st.booleans(), st.integers(0, 99))
def test_internal_motions_carry_no_momentum_and_leave_none_out(n, is_linear, seed):
    rng = np.random.default_rng(seed)
    coords = Rotation.random(rng=rng).apply(np.outer(np.arange(n), [0, 0, 2.0]))
    coords += rng.normal(size=(n, 3)) * 1e-3 + np.eye(n, 3)[::-1] * (not is_linear)
    masses = rng.uniform(1, 16, n)
    motions = internal_motions(coords, masses).reshape(-1, n, 3) * masses[:, None]
    assert len(motions) == max(3 * n - (5 if is_linear or n < 3 else 6), 0)
    np.testing.assert_allclose(motions.sum(1), 0, atol=1e-10)
    np.testing.assert_allclose(np.cross(coords, motions).sum(1), 0, atol=0.1)


def test_hartree_focks_own_forces_give_pyscfs_frequencies():
    water = "O 0 0 0; H 0 0.758 0.636; H 0 -0.758 0.636"
    molecule, masses = SystemSettings(water).read(), masses_of("OHH")
    guide, coords = Guide(molecule, "sto-3g"), np.array(molecule.coords)
    hessian = guide.hessian()
    plan = Plan.of(coords, masses, hessian, guide.forces)
    samples = [Sample(coords + x, guide.forces(x.ravel()), np.zeros((9, 9)), 1) for x in plan.round]
    found = analyse(plan, samples, masses, locate(samples[:1], hessian))
    mole = gto.M(atom=water, basis="sto-3g", verbose=0)
    theirs = scf.RHF(mole).run().Hessian().kernel()
    expected = thermo.harmonic_analysis(mole, theirs, mass=masses / 1822.888486)["freq_wavenumber"]
    np.testing.assert_allclose(found.frequencies, expected, atol=1)


@pytest.mark.parametrize(("atoms", "charge"), [("H 0 0 0; H 0 0 1.06", 1), ("O 0 0 0; H 0 0 1", 0)])
def test_the_guide_takes_one_electron_and_open_shells(atoms, charge):
    hessian = Guide(SystemSettings(atoms, charge=charge).read(), "6-31g").hessian()
    lengths = float(atoms.split()[-1]) + np.array([-0.01, 0, 0.01])
    geometries = [f"{atoms.rpartition(' ')[0]} {x}" for x in lengths]
    moles = [gto.M(atom=x, basis="6-31g", charge=charge, spin=1, verbose=0) for x in geometries]
    curvature = np.diff([scf.RHF(x).kernel() for x in moles], 2)[0] / (0.01 / 0.529177) ** 2
    assert hessian[2, 2] == pytest.approx(curvature, rel=0.01)
