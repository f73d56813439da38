"""The dense layer: the unit of KFAC, of the precision modes and of the fused kernels."""

from collections.abc import Callable, Sequence

import flax.linen as nn
from jax import Array
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from nnvmc.ops import Value, arithmetic, projections
from nnvmc.ops.dense import DenseOp, Weights

ROUNDED = "rounded"
"""The Flax collection whose weight matrices, where it is given, stand in for the parameters."""

GENERATED = "generated"
"""The Flax collection that holds, as "molecule", what an ansatz's `prepare` method returned."""

HALVES = "halves"
"""In ROUNDED, a layer's `Halves`, with which the fused kernel computes in float32."""

SCALED = "filter"
"""Layers under a module whose name starts so are also given a `Matrix` of this name in ROUNDED."""


class Dense(nn.Module):
    """y = scale * (activation([inputs...; shared] W + b) + residual).

    Unless told otherwise, W ~ Normal(1 / fan_in) and b ~ Normal(1). Each of `inputs` is
    (*positions, width). `shared` is one vector that is the same at every position, and is
    multiplied once rather than once for each. `rows` picks some of the inputs' rows. Given here,
    that slice, the activation and the residual cost no extra pass over the tangents.
    """

    features: int
    use_bias: bool = True
    activation: Callable[[Value], Value] | None = None
    kernel_init: Initializer | None = None
    bias_init: Initializer = nn.initializers.normal(1.0)

    def __call__(
        self,
        *inputs: Value,
        shared: Value | None = None,
        residual: Value | None = None,
        scale: float = 1.0,
        rows: slice | None = None,
    ) -> Value:
        fan_in = sum(x.shape[-1] for x in (*inputs, shared) if x is not None)
        matrix, bias, halves = self.prepared(fan_in, inputs[0].dtype)

        def tap(output: Value) -> Value:
            return self.affine(output, [x[rows] for x in inputs] if rows else inputs, shared)

        layer = DenseOp(self.activation, scale, tap, rows, halves)
        return layer(matrix, bias, inputs, shared, residual)

    @nn.nowrap
    def prepared(self, fan_in: int, dtype: DTypeLike) -> Weights:
        kernel, bias = self.weights(fan_in, dtype)
        matrix = self.get_variable(ROUNDED, "kernel", kernel)
        return Weights(matrix, bias, self.get_variable(ROUNDED, HALVES))

    @nn.compact
    def weights(self, fan_in: int, dtype: DTypeLike) -> tuple[Array, Array | None]:
        """The master W and b. Whoever applies them passes the result through `affine`."""
        kernel_init = self.kernel_init or nn.initializers.normal(fan_in**-0.5)
        kernel = parameter(self, "kernel", kernel_init, (fan_in, self.features), dtype)
        if not self.use_bias:
            return kernel, None
        return kernel, parameter(self, "bias", self.bias_init, (self.features,), dtype)

    def affine(self, output: Value, inputs: Sequence[Value], shared: Value | None) -> Value:
        """Does nothing; it is there for `nnvmc.optim.taps` to intercept."""
        return output


def side_by_side(layers: Sequence[Dense], x: Value) -> list[Value]:
    """Each layer applied to `x`, in one pass over its tangents where a kernel can."""
    if arithmetic.current().fused and not any(layer.activation for layer in layers):
        weights = [layer.prepared(x.shape[-1], x.dtype) for layer in layers]
        if projections.has_kernel(weights, x):
            return projections.fused_projections(weights, x)
    return [layer(x) for layer in layers]


def parameter(
    module: nn.Module, name: str, init: Initializer, shape: tuple[int, ...], dtype: DTypeLike
) -> Array:
    """`module.param`, which would trace `init` at every use only to check the shape."""
    stored: Array = module.get_variable("params", name)
    if getattr(stored, "shape", None) == shape:
        return stored
    return module.param(name, init, shape, dtype)
