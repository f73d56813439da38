"""Layer normalisation."""

import flax.linen as nn

from nnvmc import ops
from nnvmc.ops import Value


class LayerNorm(nn.Module):
    """scale * (x - mean x) / sqrt(var x + epsilon) + offset, over the last axis."""

    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Value) -> Value:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], x.dtype)
        offset = self.param("offset", nn.initializers.zeros, x.shape[-1:], x.dtype)
        centred = x - ops.mean(x, -1, keepdims=True)
        variance = ops.mean(ops.square(centred), -1, keepdims=True)
        return centred * ops.rsqrt(variance + self.epsilon) * scale + offset
