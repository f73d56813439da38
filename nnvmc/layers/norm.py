"""Layer normalisation."""

import flax.linen as nn

from nnvmc.ops import Value
from nnvmc.ops.norm import layer_norm


class LayerNorm(nn.Module):
    """scale * (x - mean x) / sqrt(var x + epsilon) + offset, over the last axis."""

    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Value) -> Value:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], x.dtype)
        offset = self.param("offset", nn.initializers.zeros, x.shape[-1:], x.dtype)
        return layer_norm(x, scale, offset, self.epsilon)
