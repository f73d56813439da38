"""Multi-head attention over electrons, with its forward-Laplacian rule."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops.jet import Jet, Value


def attention(query: Value, key: Value, value: Value) -> Value:
    """sum_j softmax_j(q_i . k_j / sqrt(width)) v_j; all shapes are (electrons, heads, width)."""
    if isinstance(query, Jet) and isinstance(key, Jet) and isinstance(value, Jet):
        return _attention_jet(query.dense(), key.dense(), value.dense())
    q, k, v = (jnp.asarray(x) for x in (query, key, value))
    return _mix(jax.nn.softmax(_logits(q, k)), v)


def _logits(q: Array, k: Array) -> Array:
    return jnp.einsum("ihd,jhd->hij", q, k) / math.sqrt(q.shape[-1])


def _mix(weights: Array, v: Array) -> Array:
    return jnp.einsum("hij,jhd->ihd", weights, v)


def _attention_jet(q: Jet, k: Jet, v: Jet) -> Jet:
    """Names: s logits, p = softmax(s), prefix d for tangents and l for Laplacians."""
    scale = 1 / math.sqrt(q.shape[-1])
    # In the order (head, electron, tangent, width), every product below is a batched matrix
    # product as it lies, so each large array is transposed once.
    dq, dk, dv = (x.tangents.transpose(2, 1, 0, 3) for x in (q, k, v))

    ds = jnp.einsum("hitd,jhd->hitj", dq, k.value) + jnp.einsum("hjtd,ihd->hitj", dk, q.value)
    ds *= scale
    ls = _logits(q.laplacian, k.value) + _logits(q.value, k.laplacian)
    ls += 2 * scale * jnp.einsum("hitd,hjtd->hij", dq, dk)

    p = jax.nn.softmax(_logits(q.value, k.value))
    d_log_p = ds - jnp.sum(p[:, :, None] * ds, -1, keepdims=True)
    dp = p[:, :, None] * d_log_p
    curvature = ls + jnp.sum(d_log_p**2, 2)
    lp = p * (curvature - jnp.sum(p * curvature, -1, keepdims=True))

    tangents = jnp.einsum("hitj,jhd->hitd", dp, v.value) + jnp.einsum("hij,hjtd->hitd", p, dv)
    laplacian = _mix(lp, v.value) + _mix(p, v.laplacian)
    laplacian += 2 * jnp.einsum("hitj,hjtd->ihd", dp, dv)
    return Jet(_mix(p, v.value), tangents.transpose(2, 1, 0, 3), laplacian, q.support)
