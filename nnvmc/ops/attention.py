"""Multi-head attention over electrons, with its forward-Laplacian rule."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops import arithmetic, fusion
from nnvmc.ops.jet import Jet, Support, Value
from nnvmc.stages import Algorithm

# For each arithmetic, the kernel's cheapest products that are as accurate; otherwise float32.
_KERNEL_PRODUCTS = {"half": "half", "tf32": "tf32x3", "tf32x3": "tf32x3", "bf16x3": "tf32x3"}


@Algorithm.ATTENTION.scope()
def attention(query: Value, key: Value, value: Value) -> Value:
    """sum_j softmax_j(q_i . k_j / sqrt(width)) v_j; all shapes are (electrons, heads, width)."""
    mode = arithmetic.current()
    # Without tensor cores, the kernel's loop over the tangents runs out of registers.
    gains = mode.half_tangents or mode.products in _KERNEL_PRODUCTS or not isinstance(query, Jet)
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
    if support and not all(x.support.is_one_electron for x in operands):
        operands = tuple(x.dense() for x in operands)
    products = _KERNEL_PRODUCTS.get(mode.products, "ieee")
    arrays = call(
        attention.launch,
        (),
        tuple(map(fusion.narrow_parts, operands)),
        products=("tf32x3", "half") if mode.half_tangents else (products, products),
    )
    return fusion.assemble(arrays, support and Support(support.n_electrons))


def _twin(query: Value, key: Value, value: Value) -> Value:
    if isinstance(query, Jet) and isinstance(key, Jet) and isinstance(value, Jet):
        return _attention_jet(*(x.dense().widened() for x in (query, key, value))).narrowed()
    q, k, v = (jnp.asarray(x) for x in (query, key, value))
    return _mix(jax.nn.softmax(_logits(q, k)), v)


def _logits(q: Array, k: Array) -> Array:
    return jnp.einsum("ihd,jhd->hij", q, k) / math.sqrt(q.shape[-1])


def _mix(weights: Array, v: Array) -> Array:
    return jnp.einsum("hij,jhd->ihd", weights, v)


def _attention_jet(q: Jet, k: Jet, v: Jet) -> Jet:
    """Names: s logits, p = softmax(s), prefix d for tangents and l for Laplacians."""
    n_tangents, n, heads, width = q.tangents.shape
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
    through_queries = unfold(tall(dq) @ k.value.transpose(1, 2, 0))
    through_keys = unfold(tall(dk) @ q.value.transpose(1, 2, 0)).swapaxes(1, 3)
    ds = scale * (through_queries + through_keys)
    ls = _logits(q.laplacian, k.value) + _logits(q.value, k.laplacian)
    ls += 2 * scale * (wide(dq) @ wide(dk).mT)

    p = jax.nn.softmax(_logits(q.value, k.value))
    d_log_p = ds - jnp.sum(p[:, :, None] * ds, -1, keepdims=True)
    dp = p[:, :, None] * d_log_p
    curvature = ls + jnp.sum(d_log_p**2, 2)
    lp = p * (curvature - jnp.sum(p * curvature, -1, keepdims=True))

    tangents = unfold(tall(dp) @ v.value.swapaxes(0, 1)) + unfold(p @ wide(dv))
    laplacian = _mix(lp, v.value) + _mix(p, v.laplacian)
    laplacian += 2 * (wide(dp.mT) @ tall(dv)).swapaxes(0, 1)
    return Jet(_mix(p, v.value), tangents.transpose(2, 1, 0, 3), laplacian, q.support)
