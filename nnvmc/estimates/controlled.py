"""Means, less the part of their noise that least squares finds in values of known mean zero.

A fit to the very samples that it corrects is biased by about controls / samples, which no average
over many evaluations removes. So each half of the walkers is corrected by the other half's fit.
"""

from collections.abc import Callable

import numpy as np

from nnvmc.estimates.means import Means
from nnvmc.types import Arrays

_SAMPLES_FOR_A_CONTROL = 100  # with fewer, the fit would take some of the error bar for a gain
_RIDGE = 1e-7  # controls may be nearly dependent
_NOTHING = dict.fromkeys(("count", "totals", "moments"), np.zeros(()))


class ControlledMeans(Means):
    """Of arrays (walkers, groups, entries), in which all but the first `n_values` are controls.

    The functions of `estimate` and `covariance` see only the others.
    """

    def __init__(self, n_values: int) -> None:
        super().__init__()
        self._n_values = n_values
        self._fit = _NOTHING

    def add(self, values: np.ndarray) -> None:
        if self._steps and (more := values.shape[-1] - self._steps[0].shape[-1]):
            # Sums from format 1 have no controls, and zeros do as well.
            padding = (0, 0), (0, 0), (0, more)
            self._steps = list(np.pad(self._steps, padding))
            self._sums, self._fit = np.pad(self._sums, padding), _NOTHING
        super().add(values)
        halves = [x[np.isfinite(x).all((1, 2))].astype(float) for x in np.array_split(values, 2)]
        new = {
            "count": [len(x) for x in halves],
            "totals": [x.sum(0) for x in halves],
            "moments": [np.tensordot(x[..., self._n_values :], x, (0, 0)) for x in halves],
        }
        self._fit = {name: total + new[name] for name, total in self._fit.items()}

    def arrays(self) -> Arrays:
        return super().arrays() | self._fit

    def restore(self, arrays: Arrays) -> None:
        if "moments" not in arrays:
            flat = {k: arrays[k].reshape(*arrays[k].shape[:2], -1) for k in ("steps", "sums")}
            arrays = arrays | _NOTHING | flat
        super().restore(arrays)
        self._fit = {name: arrays[name] for name in self._fit}

    def _deviations(self, function: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, ...]:
        n, (groups, entries), counts = self._n_values, self._steps[0].shape, self._fit["count"]
        if not 2 * counts.min() >= _SAMPLES_FOR_A_CONTROL * groups * (entries - n) > 0:
            return super()._deviations(lambda x: function(x[..., :n]))
        halves = np.array([self._weights(half) for half in (0, 1)])
        weights = halves.mean(0)  # for the scatter, which is not kept by halves
        shares = self._fit["totals"][..., n:] / counts.sum()
        shift = np.tensordot(shares, halves[::-1] - weights, 3)
        return super()._deviations(
            lambda x: function(x[..., :n] - np.tensordot(x[..., n:], weights, 2) - shift)
        )

    def _weights(self, half: int) -> np.ndarray:
        """(groups, controls, groups, values)."""
        n, count = self._n_values, self._fit["count"][half]
        mean = self._fit["totals"][half] / count
        covariance = self._fit["moments"][half] / count - np.multiply.outer(mean[:, n:], mean)
        gram = covariance[..., n:].reshape(size := mean[:, n:].size, -1)
        gram = gram + np.diag(_RIDGE * np.diag(gram) + np.finfo(float).tiny)
        solved = np.linalg.solve(gram, covariance[..., :n].reshape(size, -1))
        return solved.reshape(covariance[..., :n].shape)
