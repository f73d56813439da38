"""Precision modes: what each part of a step computes in, and on which weights."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Literal, get_args

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from nnvmc.layers.dense import HALVES, ROUNDED, SCALED
from nnvmc.ops.arithmetic import Arithmetic
from nnvmc.ops.filters import Matrix
from nnvmc.ops.products import SPLITS, Halves, to_half
from nnvmc.types import Params

Mode = Literal["float64", "float32", "mixed", "tf32", "tf32x3", "bf16x3", "bf16x6", "bf16x9"]
MODES: tuple[str, ...] = get_args(Mode)


@dataclasses.dataclass(frozen=True)
class Precision:
    """A mode other than `auto`, and whether fused kernels may serve it."""

    mode: str = "float32"
    fused: bool = False
    rounded: bool = False  # to compute on the weights of `mixed` in another mode, as a reference

    @property
    def kernels(self) -> str:
        return "fused" if self.fused else "plain"

    @property
    def sampling(self) -> Arithmetic:
        if self.mode == "mixed":
            return Arithmetic("half", fused=self.fused)
        return self.forward_laplacian

    @property
    def forward_laplacian(self) -> Arithmetic:
        products = self.mode if self.mode in SPLITS else "full"
        return Arithmetic(products, self.mode == "mixed", self.fused)

    @property
    def differentiated(self) -> Arithmetic:
        """Outside `parallel.on_each_device`, each device would run a kernel on all walkers."""
        return Arithmetic(fused_gradients=self.fused and jax.device_count() == 1)

    @property
    def has_coarse_scores(self) -> bool:
        """Whether the gradient and curvature may carry errors far below their sampling noise."""
        return self.mode in ("mixed", "tf32")

    @property
    def for_evaluation(self) -> "Precision":
        return self if self.mode == "float64" else dataclasses.replace(self, mode="float32")

    def variables(self, params: Params) -> dict[str, Mapping[str, object]]:
        """What the ansatz is applied to.

        Under `mixed` the weight matrices are rounded here, once. Were they rounded in the tangents'
        products alone, the Laplacian would be that of another function, and the energy biased.
        """
        if not (self._rounds_weights or (self.fused and self.mode == "float32")):
            return {"params": params}
        flat = flatten_dict(params)
        rounded: dict[tuple[str, ...], jax.Array | Matrix | Halves] = {}
        for path in (path for path in flat if path[-1] == "kernel"):
            if self._rounds_weights:
                rounded[path] = to_half(flat[path])
                if any(name.startswith(SCALED) for name in path):
                    rounded[(*path[:-1], SCALED)] = Matrix.in_half(flat[path])
            elif flat[path].ndim == 2:
                rounded[(*path[:-1], HALVES)] = Halves.of(flat[path])
        return {"params": params, ROUNDED: unflatten_dict(rounded)}

    def as_weights(self, matrix: jax.Array) -> jax.Array:
        """A matrix that a network has generated, rounded as `variables` rounds the stored ones."""
        return to_half(matrix) if self._rounds_weights else matrix

    @property
    def _rounds_weights(self) -> bool:
        return self.mode == "mixed" or self.rounded


def dtype_of(mode: str) -> np.dtype:
    return np.dtype("float64" if mode == "float64" else "float32")


@contextlib.contextmanager
def scope(mode: str) -> Iterator[None]:
    """Trace and run in `mode`. Left to itself, a GPU would round float32 products to TF32."""
    with jax.enable_x64(mode == "float64"), jax.default_matmul_precision("highest"):
        yield
