"""Layer normalisation over the last axis."""

import functools

import jax.numpy as jnp
from jax import Array

from nnvmc.ops import arithmetic, fusion, linear
from nnvmc.ops.jet import Jet, Value
from nnvmc.ops.pointwise import rsqrt, square
from nnvmc.runtime.labels import Algorithm


def layer_norm(x: Value, scale: Array, offset: Array, epsilon: float) -> Value:
    """scale * (x - mean x) / sqrt(var x + epsilon) + offset."""
    mode = arithmetic.current()
    if (mode.fused or mode.fused_gradients) and x.dtype == jnp.float32:
        from nnvmc.kernels.norm import WIDEST

        kernel, twin = (functools.partial(f, epsilon) for f in (_kernel, _twin))
        if x.shape[-1] <= WIDEST and mode.fused:
            return fusion.fused(kernel, twin, x, scale, offset)
        if x.shape[-1] <= WIDEST:
            backward = functools.partial(_backward, epsilon)
            return fusion.fused_both_ways(kernel, backward, twin, x, scale, offset)
        fusion.note_fallback("LayerNorm", f"it is wider than {WIDEST}")
    return _twin(epsilon, x, scale, offset)


def _twin(epsilon: float, x: Value, scale: Array, offset: Array) -> Value:
    centred = x - linear.mean(x, -1, keepdims=True)
    variance = linear.mean(square(centred), -1, keepdims=True)
    y = centred * rsqrt(variance + epsilon) * scale + offset
    return y.narrowed() if isinstance(y, Jet) else y


@Algorithm.REDUCTION.scope()
def _kernel(epsilon: float, x: Value, scale: Array, offset: Array) -> Value:
    from nnvmc.kernels import norm
    from nnvmc.kernels.call import call

    if isinstance(x, Jet) and x.ndim == x.support.rank:
        x = x.dense()
    support = fusion.support_of(x)
    arrays = call(
        norm.launch,
        (scale, offset),
        (fusion.narrow_parts(x),),
        epsilon=epsilon,
        multiplicity=support.multiplicity if support else 1,
    )
    return fusion.assemble(arrays, support)


@Algorithm.REDUCTION.scope()
def _backward(epsilon: float, x: Array, scale: Array, offset: Array, cotangent: Array) -> tuple:
    from nnvmc.kernels import norm_gradient
    from nnvmc.kernels.call import call

    operands = fusion.narrow_array(x), cotangent
    return call(norm_gradient.launch, (scale,), operands, epsilon=epsilon)
