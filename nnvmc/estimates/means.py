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
        steps = np.array(self._steps)
        mean = steps.mean(0)
        value = function(mean)

        def tangent(x: np.ndarray) -> np.ndarray:
            return (function(mean + _NUDGE * (x - mean)) - value) / _NUDGE

        error = np.apply_along_axis(lambda series: reblock(series).error, 0, tangent(steps))
        if (n := len(self._sums)) >= FEWEST_INDEPENDENT_WALKERS:
            error = np.fmax(error, tangent(self._sums / len(steps)).std(0, ddof=1) / np.sqrt(n))
        return value, error

    def arrays(self) -> Arrays:
        return {
            "steps": np.array(self._steps),
            "sums": self._sums,
            "dropped": np.array(self.dropped),
        }

    def restore(self, arrays: Arrays) -> None:
        self._steps, self._sums = list(arrays["steps"]), arrays["sums"]
        self.dropped = int(arrays["dropped"])
