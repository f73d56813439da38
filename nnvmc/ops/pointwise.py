"""Functions that act on each entry, or each electron, of an array or a jet."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops.jet import Jet, Value


def with_derivatives(
    function: Callable[[Array], Array], x: Array, direction: Array | None = None
) -> tuple[Array, Array, Array]:
    """f, f' and f'' along `direction`, which is all ones if it is not given."""
    tangents = (jnp.ones_like(x) if direction is None else direction,)
    (value, slope), (_, curvature) = jax.jvp(
        lambda x: jax.jvp(function, (x,), tangents), (x,), tangents
    )
    return value, slope, curvature


def pointwise(function: Callable[[Array], Array]) -> Callable[[Value], Value]:
    """Extend an entry-by-entry `jnp` function to jets, as in `pointwise(jax.nn.silu)`."""

    def apply(x: Value) -> Value:
        return x.chain(*with_derivatives(function, x.value)) if isinstance(x, Jet) else function(x)

    return apply


tanh = pointwise(jnp.tanh)
exp = pointwise(jnp.exp)
log = pointwise(jnp.log)
log1p = pointwise(jnp.log1p)
sqrt = pointwise(jnp.sqrt)
rsqrt = pointwise(jax.lax.rsqrt)
square = pointwise(jnp.square)
sigmoid = pointwise(jax.nn.sigmoid)
silu = pointwise(jax.nn.silu)
softplus = pointwise(jax.nn.softplus)


def for_each_electron(function: Callable[[Array], Array], r: Value) -> Value:
    """`function(r)` in plain `jnp`, for the positions `r`, where row i depends on r_i alone."""
    if not isinstance(r, Jet):
        return function(r)

    def along(axis: Array) -> tuple[Array, Array, Array]:
        return with_derivatives(function, r.value, jnp.broadcast_to(axis, r.shape))

    value, slopes, curvatures = jax.vmap(along, out_axes=(None, 0, 0))(jnp.eye(3, dtype=r.dtype))
    return Jet(value, slopes, jnp.sum(curvatures, 0), r.support)
