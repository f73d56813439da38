"""Multi-head attention over electrons, with its forward-Laplacian rule."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.ops import arithmetic, fusion
from nnvmc.ops.jet import Jet, Support, Value
from nnvmc.stages import Algorithm


@Algorithm.ATTENTION.scope()
def attention(query: Value, key: Value, value: Value) -> Value:
    """sum_j softmax_j(q_i . k_j / sqrt(width)) v_j; all shapes are (electrons, heads, width)."""
    mode = arithmetic.current()
    # Without tensor cores, the kernel's loop over the tangents runs out of registers.
    gains = mode.half_tangents or mode.kernel_products != "ieee" or not isinstance(query, Jet)
    if mode.fused and gains and query.dtype == jnp.float32:
        from nnvmc.kernels.attention import MOST_ELECTRONS, WIDEST_HEAD

        n, _, width = query.shape
        alike = len({(isinstance(x, Jet), x.shape) for x in (query, key, value)}) == 1
        is_square = not isinstance(query, Jet) or query.support.n_electrons == n
        if alike and is_square and n <= MOST_ELECTRONS and width <= WIDEST_HEAD:
            return fusion.fused(_kernel, _twin, query, key, value)
        limits = f"{MOST_ELECTRONS} electrons and heads of {WIDEST_HEAD}"
        fusion.note_fallback("attention", f"the kernel takes operands of one shape, up to {limits}")
    return _twin(query, key, value)


def _kernel(*operands: Any) -> Value:
    from nnvmc.kernels import attention
    from nnvmc.kernels.call import call

    mode, support = arithmetic.current(), fusion.support_of(operands[0])
    if support:
        query, key, value = operands
        operands = *_alike(query, key), value if value.support.is_one_electron else value.dense()
    products = mode.kernel_products
    arrays = call(
        attention.launch,
        (),
        tuple(map(fusion.narrow_parts, operands)),
        products=("tf32x3", "half") if mode.half_tangents else (products, products),
    )
    return fusion.assemble(arrays, support and Support(support.n_electrons))


def _twin(query: Value, key: Value, value: Value) -> Value:
    if isinstance(query, Jet) and isinstance(key, Jet) and isinstance(value, Jet):
        jets = *_alike(query, key), value.dense()
        return _attention_jet(*(x.widened() for x in jets)).narrowed()
    q, k, v = (jnp.asarray(x) for x in (query, key, value))
    return _mix(jax.nn.softmax(_logits(q, k)), v)


def _alike(query: Jet, key: Jet) -> tuple[Jet, Jet]:
    """Both as one-electron jets if they are, else both dense."""
    if query.support.is_one_electron and key.support.is_one_electron:
        return query, key
    return query.dense(), key.dense()


def _logits(q: Array, k: Array) -> Array:
    return jnp.einsum("ihd,jhd->hij", q, k) / math.sqrt(q.shape[-1])


def _mix(weights: Array, v: Array) -> Array:
    return jnp.einsum("hij,jhd->ihd", weights, v)


def _attention_jet(q: Jet, k: Jet, v: Jet) -> Jet:
    """Names: s logits, p = softmax(s), prefix d for tangents and l for Laplacians."""
    n_tangents, n, heads, width = v.tangents.shape
    scale = 1 / math.sqrt(width)

    # In the order (head, electron, tangent, width), each product below is a batched matrix
    # product of a tall or a wide view, so each large array is transposed only once.
    def tall(x: Array) -> Array:
        return x.reshape(heads, n * n_tangents, -1)

    def wide(x: Array) -> Array:
        return x.reshape(heads, n, -1)

    def unfold(x: Array) -> Array:
        return x.reshape(heads, n, n_tangents, -1)

    dq, dk, dv = (x.tangents.transpose(2, 1, 0, 3) for x in (q, k, v))
    if q.support.rank:
        ds, crossed = _one_electron_logits(q, k)
    else:
        through_queries = unfold(tall(dq) @ k.value.transpose(1, 2, 0))
        through_keys = unfold(tall(dk) @ q.value.transpose(1, 2, 0)).swapaxes(1, 3)
        ds, crossed = scale * (through_queries + through_keys), scale * (wide(dq) @ wide(dk).mT)
    ls = _logits(q.laplacian, k.value) + _logits(q.value, k.laplacian) + 2 * crossed

    p = jax.nn.softmax(_logits(q.value, k.value))
    d_log_p = ds - jnp.sum(p[:, :, None] * ds, -1, keepdims=True)
    dp = p[:, :, None] * d_log_p
    curvature = ls + jnp.sum(d_log_p**2, 2)
    lp = p * (curvature - jnp.sum(p * curvature, -1, keepdims=True))

    tangents = unfold(tall(dp) @ v.value.swapaxes(0, 1)) + unfold(p @ wide(dv))
    laplacian = _mix(lp, v.value) + _mix(p, v.laplacian)
    laplacian += 2 * (wide(dp.mT) @ tall(dv)).swapaxes(0, 1)
    return Jet(_mix(p, v.value), tangents.transpose(2, 1, 0, 3), laplacian, v.support)


def _one_electron_logits(q: Jet, k: Jet) -> tuple[Array, Array]:
    """ds (heads, i, 3N, j) and grad q_i . grad k_j, if q_i and k_i depend on r_i alone.

    Then only r_i and r_j move s_ij, so six products give all of its 3N tangents.
    """
    n, heads, width = q.shape
    through_queries = jax.vmap(_logits, (0, None), 2)(q.tangents, k.value)[:, :, None]
    through_keys = jax.vmap(_logits, (None, 0), 2)(q.value, k.tangents)[:, :, None]
    same = np.eye(n, dtype=bool)
    ds = jnp.where(same[:, :, None, None], through_queries, 0)
    ds += jnp.where(same[:, None, :], through_keys, 0)
    crossed = jnp.einsum("aihd,aihd->hi", q.tangents, k.tangents) / math.sqrt(width)
    return ds.reshape(heads, n, 3 * n, n), jnp.where(same, crossed[..., None], 0)
