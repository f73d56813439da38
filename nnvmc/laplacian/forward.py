"""The forward Laplacian: one pass of the model on jets."""

import dataclasses
from typing import ClassVar

from jax import Array

from nnvmc.ops.jet import Positions, gradient_dot
from nnvmc.types import LogAbs


@dataclasses.dataclass(frozen=True)
class Forward:
    """Exact. Needs a model written with `nnvmc.ops` and `nnvmc.layers`."""

    exact: ClassVar[bool] = True

    def __call__(self, key: Array, log_abs: LogAbs, r: Array) -> Array:
        jet = log_abs(Positions.seed(r))
        return jet.laplacian + gradient_dot(jet, jet)
