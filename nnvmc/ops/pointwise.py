"""Functions that act on each entry of an array or a jet."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops.jet import Jet, Value


def pointwise(function: Callable[[Array], Array]) -> Callable[[Value], Value]:
    """Extend an entry-by-entry `jnp` function to jets, as in `pointwise(jax.nn.silu)`."""

    def with_slope(x: Array) -> tuple[Array, Array]:
        return jax.jvp(function, (x,), (jnp.ones_like(x),))

    def apply(x: Value) -> Value:
        if not isinstance(x, Jet):
            return function(x)
        (value, slope), (_, curvature) = jax.jvp(with_slope, (x.value,), (jnp.ones_like(x.value),))
        return x.chain(value, slope, curvature)

    return apply


tanh = pointwise(jnp.tanh)
exp = pointwise(jnp.exp)
log = pointwise(jnp.log)
log1p = pointwise(jnp.log1p)
sqrt = pointwise(jnp.sqrt)
rsqrt = pointwise(jax.lax.rsqrt)
square = pointwise(jnp.square)
