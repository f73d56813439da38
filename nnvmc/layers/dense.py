"""The dense layer: the unit of KFAC, of the precision modes and of the fused kernels."""

from collections.abc import Callable, Sequence

import flax.linen as nn

from nnvmc.ops import Value
from nnvmc.ops.dense import DenseOp

ROUNDED = "rounded"
"""The Flax collection whose weight matrices, where it is given, stand in for the parameters."""


class Dense(nn.Module):
    """y = scale * (activation([inputs...; shared] W + b) + residual).

    W ~ Normal(1 / fan_in) and b ~ Normal(1). Each of `inputs` is (*positions, width). `shared` is
    one vector that is the same at every position, and is multiplied once rather than once for
    each. `rows` picks some of the inputs' rows. Given here, that slice, the activation and the
    residual cost no extra pass over the tangents.
    """

    features: int
    use_bias: bool = True
    activation: Callable[[Value], Value] | None = None

    @nn.compact
    def __call__(
        self,
        *inputs: Value,
        shared: Value | None = None,
        residual: Value | None = None,
        scale: float = 1.0,
        rows: slice | None = None,
    ) -> Value:
        dtype = inputs[0].dtype
        fan_in = sum(x.shape[-1] for x in (*inputs, shared) if x is not None)
        kernel_init = nn.initializers.normal(fan_in**-0.5)
        kernel = self.param("kernel", kernel_init, (fan_in, self.features), dtype)
        bias = None
        if self.use_bias:
            bias = self.param("bias", nn.initializers.normal(1.0), (self.features,), dtype)

        def tap(output: Value) -> Value:
            return self.affine(output, [x[rows] for x in inputs] if rows else inputs, shared)

        layer = DenseOp(self.activation, scale, tap, rows)
        return layer(self.get_variable(ROUNDED, "kernel", kernel), bias, inputs, shared, residual)

    def affine(self, output: Value, inputs: Sequence[Value], shared: Value | None) -> Value:
        """Does nothing; it is there for `nnvmc.optim.taps` to intercept."""
        return output
