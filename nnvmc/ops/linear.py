"""Sums and joins of arrays or jets: where sparse tangents become dense."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array

from nnvmc.ops.jet import Jet, Support, Value, common_support


def sum(x: Value, axis: int, keepdims: bool = False) -> Value:
    """Sum over one axis."""
    if not isinstance(x, Jet):
        return jnp.sum(x, axis, keepdims=keepdims)
    axis = range(x.ndim)[axis]
    if axis == x.support.rank - 1:
        total = _sum_over_electrons(x.widened())
        return total.map_linear(lambda y: jnp.expand_dims(y, axis)) if keepdims else total
    jet = x if axis >= x.support.rank else x.dense()
    return jet.map_linear(lambda y: jnp.sum(y, axis, keepdims=keepdims))


def mean(x: Value, axis: int, keepdims: bool = False) -> Value:
    """Mean over one axis."""
    return sum(x, axis, keepdims) / x.shape[axis]


def apply_linear(linear: Callable[[Array], Array], x: Value) -> Value:
    """A linear map that keeps the electrons' axes as they are."""
    return x.map_linear(linear) if isinstance(x, Jet) else linear(x)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    """Join along an existing axis. Among jets, an array counts as a constant."""
    jets = [part for part in parts if isinstance(part, Jet)]
    if not jets:
        return jnp.concatenate([jnp.asarray(part) for part in parts], axis)
    axis = range(jets[0].ndim)[axis]
    if axis == 0 and len(jets) == len(parts) and (support := _of_consecutive_rows(jets)):
        return _joined(jets, 0, support)
    if len({jet.support for jet in jets}) > 1 or axis < jets[0].support.rank:
        parts = [part.dense() if isinstance(part, Jet) else part for part in parts]
    like = next(part for part in parts if isinstance(part, Jet))
    jets = common_support([p if isinstance(p, Jet) else _constant(p, like) for p in parts])
    return _joined(jets, axis, like.support)


def _of_consecutive_rows(jets: Sequence[Jet]) -> Support | None:
    """That of one-electron jets whose electrons follow each other."""
    if any(jet.support.rank != 1 for jet in jets):
        return None
    electrons = [i for jet in jets for i in jet.support.axes[0]]
    rows = range(electrons[0], electrons[-1] + 1)
    return Support(jets[0].support.n_electrons, (rows,)) if electrons == list(rows) else None


def _joined(jets: Sequence[Jet], axis: int, support: Support) -> Jet:
    return Jet(
        jnp.concatenate([jet.value for jet in jets], axis),
        jnp.concatenate([jet.tangents for jet in jets], axis + 1),
        jnp.concatenate([jet.laplacian for jet in jets], axis),
        support,
    )


def _constant(value: Array, like: Jet) -> Jet:
    value = jnp.asarray(value, like.dtype)
    tangents = jnp.zeros((len(like.tangents), *value.shape), like.dtype)
    return Jet(value, tangents, jnp.zeros_like(value), like.support)


def _sum_over_electrons(x: Jet) -> Jet:
    """Sum over the last electron axis, without forming the dense tangents of `x`.

    Electron k appears in one term of the sum, so its derivative is that term's.
    """
    n, axis = x.support.n_electrons, x.support.rank - 1
    summed = x.support.axes[axis]
    terms = jnp.moveaxis(x.tangents, axis + 1, 0)
    tangents = jnp.pad(terms, [(summed.start, n - summed.stop)] + [(0, 0)] * x.ndim)
    if x.support.rank == 2:
        # In sum_j p(r_i - r_j), r_i moves every term, and r_j moves its own term backwards.
        is_row = x.support.indicator(0, x.ndim - 1)
        tangents = jnp.where(is_row, jnp.sum(terms, 0), 0) - tangents
    value = jnp.sum(x.value, axis)
    return Jet(value, tangents.reshape(3 * n, *value.shape), jnp.sum(x.laplacian, axis), Support(n))
