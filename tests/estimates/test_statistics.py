"""Error bars on series whose true error is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import autoregressive

from nnvmc.estimates.tally import Tally
from nnvmc.reblocking import reblock
from nnvmc.report.result import format_energy


@pytest.mark.parametrize("rho", [0.0, 0.7, 0.95])
def test_reblocked_errors_cover_the_truth(rho):
    n = 10_000
    results = [reblock(x) for x in autoregressive(np.random.default_rng(0), rho, (600, n))]
    errors, means = np.array([[r.error, r.mean] for r in results]).T
    assert errors.mean() == pytest.approx(np.sqrt((1 + rho) / (1 - rho) / n), rel=0.06)
    assert np.mean(abs(means) < errors) == pytest.approx(0.68, abs=0.06)
    assert np.mean(abs(means) < 2 * errors) == pytest.approx(0.95, abs=0.03)


def test_a_series_shorter_than_its_correlation_has_no_plateau():
    assert reblock(autoregressive(np.random.default_rng(0), 0.99, 200)).plateau is None


def test_independent_walkers_give_an_honest_error_where_reblocking_cannot():
    rng, scores = np.random.default_rng(0), []
    for _ in range(300):
        tally = Tally(64)
        for energies in autoregressive(rng, 0.99, (64, 50)).T:
            tally.add(energies - 8)
        scores.append((tally.estimate().energy + 8) / tally.estimate().error)
    assert np.std(scores) == pytest.approx(1, abs=0.15)


def test_a_non_finite_sample_is_counted_and_left_out():
    tally = Tally(3)
    tally.add(np.array([1.0, np.nan, 3.0]))
    tally.add(np.array([2.0, 2.0, np.inf]))
    estimate = tally.estimate()
    assert (estimate.energy, estimate.variance, estimate.samples, tally.dropped) == (2, 0.5, 4, 2)


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=200))
def test_the_first_level_is_the_naive_error(values):
    naive = np.std(values, ddof=1) / np.sqrt(len(values))
    assert reblock(values).errors[0] == pytest.approx(naive)


def test_an_energy_is_shown_to_the_digits_of_its_error():
    assert format_energy(-8.0701234, 0.000345) == "-8.07012 ± 0.00034 Ha"
    assert format_energy(-8.0701234, float("nan")) == "-8.0701 Ha"
