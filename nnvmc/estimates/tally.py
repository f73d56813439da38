"""The running sums of an evaluation, and the estimate that they give."""

import collections
import dataclasses
import math
from typing import Self

import numpy as np

from nnvmc.errors import RunError
from nnvmc.reblocking import reblock
from nnvmc.types import Arrays

_KEPT_SAMPLES = 100_000  # for a histogram
FEWEST_INDEPENDENT_WALKERS = 16


@dataclasses.dataclass(frozen=True)
class Estimate:
    energy: float = math.nan
    error: float = math.nan
    variance: float = math.nan
    samples: int = 0


class Tally:
    """Float64 sums of local energies, by step and by walker."""

    def __init__(self, n_walkers: int) -> None:
        self.step_means: list[float] = []
        self.recent: collections.deque = collections.deque(maxlen=-(-_KEPT_SAMPLES // n_walkers))
        self._sums, self._counts = np.zeros(n_walkers), np.zeros(n_walkers, int)
        self._squares = 0.0
        # The sum over steps t of t E, with the step's mean in place of an E that is not finite.
        self._moments, self._filled_in = np.zeros(n_walkers), np.zeros(n_walkers)

    def add(self, energies: np.ndarray) -> None:
        """Count one step's local energies (walkers,), leaving out any that is not finite."""
        finite = np.isfinite(energies)
        if not finite.any():
            raise RunError(
                "No walker has a finite local energy. Check the ansatz, or set precision=float64."
            )
        values = np.where(finite, energies, 0).astype(np.float64)
        mean = values.sum() / finite.sum()
        self._moments += len(self.step_means) * np.where(finite, values, mean)
        self._filled_in += ~finite * mean
        self.step_means.append(mean)
        self.recent.append(energies)
        self._sums += values
        self._counts += finite
        self._squares += float(np.sum(values**2))

    @property
    def dropped(self) -> int:
        return len(self.step_means) * len(self._sums) - int(self._counts.sum())

    def estimate(self) -> Estimate:
        """The mean, with the larger of two errors.

        Reblocking cannot see a correlation as long as the series. The scatter between walkers
        can, because their chains are independent.
        """
        samples = int(self._counts.sum())
        energy = float(self._sums.sum() / samples)
        error = reblock(self.step_means).error
        if (n := len(self._sums)) >= FEWEST_INDEPENDENT_WALKERS:
            scatter = np.sum((self._sums - energy * self._counts) ** 2) * n / (n - 1)
            error = float(np.fmax(error, np.sqrt(scatter) / samples))
        return Estimate(energy, error, max(self._squares / samples - energy**2, 0.0), samples)

    def drifts(self) -> np.ndarray:
        """The rise of each walker's least-squares line over the whole series, (walkers,), Ha."""
        n = len(self.step_means)
        centred = self._moments - (n - 1) / 2 * (self._sums + self._filled_in)
        return centred * 12 / (n * (n + 1))

    def arrays(self) -> Arrays:
        """Everything that `from_arrays` needs to go on exactly."""
        return {name.lstrip("_"): np.array(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        tally = cls(len(arrays["sums"]))
        tally.step_means.extend(arrays["step_means"])
        tally.recent.extend(arrays["recent"])
        tally._squares = float(arrays["squares"])
        for name in ("sums", "counts", "moments", "filled_in"):
            setattr(tally, f"_{name}", np.array(arrays[name]))
        return tally
