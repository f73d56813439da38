"""The dense layer: the unit of both KFAC and the forward Laplacian's matrix products."""

import flax.linen as nn

from nnvmc import ops
from nnvmc.ops import Value
from nnvmc.ops.jet import Jet


class Dense(nn.Module):
    """y = [inputs...; shared] W + b, with W ~ Normal(1 / fan_in) and b ~ Normal(1).

    Each of `inputs` is (*positions, width). `shared` is one vector that is the same at every
    position, and is multiplied once rather than once for each.
    """

    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, *inputs: Value, shared: Value | None = None) -> Value:
        dtype = inputs[0].dtype
        fan_in = sum(x.shape[-1] for x in (*inputs, shared) if x is not None)
        kernel_init = nn.initializers.normal(fan_in**-0.5)
        kernel = self.param("kernel", kernel_init, (fan_in, self.features), dtype)

        # Jets stay apart: joining them would copy their tangents and lose their sparsity.
        if not any(isinstance(x, Jet) for x in inputs):
            inputs = (ops.concatenate(inputs, -1),)
        terms, start = [], 0
        for x in inputs if shared is None else (*inputs, shared):
            terms.append(x @ kernel[start : start + x.shape[-1]])
            start += x.shape[-1]

        y = sum(terms[1:], terms[0])
        if self.use_bias:
            bias = self.param("bias", nn.initializers.normal(1.0), (self.features,), dtype)
            y = y + bias
        return y
