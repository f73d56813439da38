"""Overlaps, transition dipoles and the penalty, on hydrogen's exact states and exact samples."""

import numpy as np
import pytest

from nnvmc.estimates.means import Means
from nnvmc.estimates.overlaps import Transitions
from nnvmc.run.transitions import _sums
from nnvmc.types import Psi
from nnvmc.vmc.overlap_penalty import overlap_losses

pytestmark = pytest.mark.usefixtures("float64")

RADII = np.linspace(1e-4, 60, 200_001)


def exponential(a):
    return lambda d: np.exp(-a * d)


def two_s(d):
    return (2 - d) * np.exp(-d / 2)


def sample(radial, n, rng, is_p=False):
    """By the inverse of the radial distribution, at evenly spaced quantiles."""
    shares = np.cumsum((RADII * radial(RADII)) ** 2)
    d = np.interp((rng.permutation(n) + 0.5) / n, shares / shares[-1], RADII)
    z, angle = rng.uniform(-1, 1, n), rng.uniform(0, 2 * np.pi, n)
    z = np.cbrt(z) if is_p else z
    return d[:, None] * np.stack([*np.sqrt(1 - z**2) * [np.cos(angle), np.sin(angle)], z], 1)


def pooled(functions, pool, logs):
    """Each function at all walkers, (functions, pools, walkers), times a constant of its own."""
    values = np.array([[f(r) for r in pool] for f in functions])
    return Psi(np.sign(values), np.log(np.abs(values)) + np.reshape(logs, (-1, 1, 1)))


def of_distance(radial):
    return lambda r: radial(np.linalg.norm(r, axis=1))


@pytest.mark.parametrize("centre", [(0, 0, 0), (3, -4, 5)])
def test_hydrogens_states_are_orthonormal_and_have_their_transition_dipole(centre):
    rng, means, log_norms = np.random.default_rng(0), Means(), None
    functions = [of_distance(exponential(1)), of_distance(two_s)]
    functions += [lambda r: r[:, 2] * np.exp(-np.linalg.norm(r, axis=1) / 2)]
    for _ in range(16):
        pool = [sample(exponential(1), 4096, rng), sample(two_s, 4096, rng)]
        pool += [sample(lambda d: d * np.exp(-d / 2), 4096, rng, is_p=True)]
        each = [Psi(x.T, y.T) for x, y in zip(*pooled(functions, pool, [50, -50, 3]), strict=True)]
        sums, log_norms = _sums(each, [r[:, None] + centre for r in pool], log_norms)
        means.add(sums)
    found = Transitions.of(means)
    assert np.all(np.abs(found.overlaps - np.eye(3)) < 4 * found.overlaps_error + 1e-9)
    assert found.overlaps_error.max() < 0.003
    exact = 2**7 * 2**0.5 / 3**5
    assert np.all(np.abs(found.dipoles[0, 2] - [0, 0, -exact]) < 4 * found.dipoles_error[0, 2])
    assert 3 * 2 / 3 * 3 / 8 * found.squares[0, 2] == pytest.approx(2**13 / 3**9, rel=0.02)


def test_the_penaltys_weights_give_the_derivative_of_the_squared_overlap():
    a, b, rng, n = 1.0, 0.6, np.random.default_rng(0), 50_000
    pool = [sample(exponential(x), n, rng) for x in (a, b)]
    psi = pooled([of_distance(exponential(x)) for x in (a, b)], pool, [-30, 10])
    losses = overlap_losses(psi, np.array([[0.0], [0.25]]) + np.zeros(n))
    assert not np.any(losses[0]), "the lower state must not notice the upper"

    def squared(b):
        return (2 * np.sqrt(a * b) / (a + b)) ** 6

    half_gradient = np.mean((losses[1] - losses[1].mean()) * -np.linalg.norm(pool[1], axis=1))
    slope = (squared(b + 1e-5) - squared(b - 1e-5)) / 2e-5
    assert 2 * half_gradient == pytest.approx(8 * 0.25 * slope, rel=2e-3)


def test_a_walker_without_a_finite_value_spoils_no_other():
    rng = np.random.default_rng(0)
    pool = [sample(exponential(1), 256, rng), sample(two_s, 256, rng)]
    psi = pooled([of_distance(exponential(1)), of_distance(two_s)], pool, [0, 0])
    psi.log_abs[0, 1, 3], psi.log_abs[1, 1, 4] = -np.inf, np.nan
    energies = rng.normal(size=(2, 256))
    energies[1, 4] = np.nan
    assert np.isfinite(overlap_losses(psi, energies)).all()
