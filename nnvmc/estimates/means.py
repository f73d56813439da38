"""Means of local values, and functions of those means, with error bars made as the energy's is."""

from collections.abc import Callable

import numpy as np

from nnvmc.estimates.tally import FEWEST_INDEPENDENT_WALKERS
from nnvmc.reblocking import reblock
from nnvmc.types import Arrays

_NUDGE = 1e-5  # the share of a deviation over which a function's slope is taken


class Means:
    """Float64 sums of one array for each walker and step, by step and by walker."""

    def __init__(self) -> None:
        self._steps: list[np.ndarray] = []
        self._sums = np.zeros(())
        self.dropped = 0

    def add(self, values: np.ndarray) -> None:
        """One step's (walkers, ...). A walker that is not finite counts as the others' mean."""
        values = np.array(values, np.float64)
        finite = np.isfinite(values).reshape(len(values), -1).all(1)
        values[~finite] = mean = values[finite].mean(0) if finite.any() else np.nan
        self.dropped += int(np.sum(~finite))
        self._steps.append(np.broadcast_to(mean, values.shape[1:]))
        self._sums = self._sums + values

    def estimate(
        self, function: Callable[[np.ndarray], np.ndarray] = np.array
    ) -> tuple[np.ndarray, np.ndarray]:
        """`function` of the mean, and its standard error. It must take leading axes.

        The error is that of the function's tangent, which accounts for all covariances.
        """
        value, by_step, by_walker = self._deviations(function)
        error = np.apply_along_axis(lambda series: reblock(series).error, 0, by_step)
        if (n := len(by_walker)) >= FEWEST_INDEPENDENT_WALKERS:
            error = np.fmax(error, by_walker.std(0, ddof=1) / np.sqrt(n))
        return value, error

    def covariance(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Of the flattened `estimate`, from the scatter between the walkers' independent chains."""
        _, by_step, by_walker = self._deviations(function)
        x = by_walker if len(by_walker) > 1 else by_step
        x = x.reshape(len(x), -1)
        return x.T @ x / (len(x) * max(len(x) - 1, 1))

    def _deviations(self, function: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, ...]:
        """The value, and the tangent's distance from it for each step and for each walker."""
        steps = np.array(self._steps)
        mean = steps.mean(0)
        value = function(mean)
        nudged = (mean + _NUDGE * (x - mean) for x in (steps, self._sums / len(steps)))
        return value, *((function(x) - value) / _NUDGE for x in nudged)

    def arrays(self) -> Arrays:
        return {
            "steps": np.array(self._steps),
            "sums": self._sums,
            "dropped": np.array(self.dropped),
        }

    def restore(self, arrays: Arrays) -> None:
        self._steps, self._sums = list(arrays["steps"]), arrays["sums"]
        self.dropped = int(arrays["dropped"])
