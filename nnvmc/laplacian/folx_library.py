"""The forward Laplacian of the folx library, which the other codes of the field use."""

import dataclasses
import importlib.util
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from nnvmc.errors import InputError
from nnvmc.ops.determinant import stock_slogdet
from nnvmc.types import LogAbs, Natural


@dataclasses.dataclass(frozen=True)
class Folx:
    """Exact. Tangents stay sparse while they involve at most `sparsity` coordinates."""

    sparsity: Natural = 6
    exact: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if importlib.util.find_spec("folx") is None:
            raise InputError("The folx Laplacian needs the folx package: pip install folx.")

    def __call__(self, key: Array, log_abs: LogAbs, r: Array) -> Array:
        import folx

        flat = folx.forward_laplacian(lambda x: log_abs(x.reshape(r.shape)), self.sparsity)
        with stock_slogdet():
            result = flat(r.ravel())
        return result.laplacian + jnp.sum(result.jacobian.dense_array**2)
