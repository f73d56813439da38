"""Means, less the part of their noise that least squares finds in values of known mean zero."""

from collections.abc import Callable

import numpy as np

from nnvmc.estimates.means import Means
from nnvmc.types import Arrays

_SAMPLES_FOR_A_CONTROL = 100  # with fewer, the fit would take some of the error bar for a gain
_RIDGE = 1e-7  # controls may be nearly dependent


class ControlledMeans(Means):
    """Of arrays (walkers, groups, entries), in which the last `n_controls` entries are controls.

    The functions of `estimate` and `covariance` see only the others.
    """

    def __init__(self, n_controls: int) -> None:
        super().__init__()
        self._n_controls = n_controls
        self._fit = dict.fromkeys(("count", "totals", "moments"), np.zeros(()))

    def add(self, values: np.ndarray) -> None:
        super().add(values)
        kept = values[np.isfinite(values).all((1, 2))].astype(float)
        moments = np.tensordot(kept[..., -self._n_controls :], kept, (0, 0))
        new = {"count": len(kept), "totals": kept.sum(0), "moments": moments}
        self._fit = {name: total + new[name] for name, total in self._fit.items()}

    def arrays(self) -> Arrays:
        return super().arrays() | self._fit

    def restore(self, arrays: Arrays) -> None:
        if "moments" not in arrays:  # format 1 has no controls, and zeros do as well
            flat = {k: arrays[k].reshape(*arrays[k].shape[:2], -1) for k in ("steps", "sums")}
            padding = (0, 0), (0, 0), (0, self._n_controls)
            arrays = arrays | self._fit | {k: np.pad(x, padding) for k, x in flat.items()}
        super().restore(arrays)
        self._fit = {name: arrays[name] for name in self._fit}

    def _deviations(self, function: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, ...]:
        k, (groups, entries) = self._n_controls, self._steps[0].shape
        weights = np.zeros((groups, k, groups, entries - k))
        if (count := self._fit["count"]) >= _SAMPLES_FOR_A_CONTROL * groups * k:
            mean = self._fit["totals"] / count
            covariance = self._fit["moments"] / count - np.multiply.outer(mean[:, -k:], mean)
            gram = covariance[..., -k:].reshape(groups * k, -1)
            gram = gram + np.diag(_RIDGE * np.diag(gram) + np.finfo(float).tiny)
            solved = np.linalg.solve(gram, covariance[..., :-k].reshape(groups * k, -1))
            weights = solved.reshape(weights.shape)
        return super()._deviations(
            lambda x: function(x[..., :-k] - np.tensordot(x[..., -k:], weights, 2))
        )
