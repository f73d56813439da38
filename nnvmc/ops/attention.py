"""Multi-head attention over electrons, with its forward-Laplacian rule."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.ops import arithmetic, fusion
from nnvmc.ops.geometry import electron_electron
from nnvmc.ops.jet import Jet, Support, Value
from nnvmc.ops.pointwise import sigmoid, softplus
from nnvmc.runtime.labels import Algorithm

BIAS_REACH = 8.0  # bohr
_ABSENT_LOGIT = -1e9


class DistanceBias(NamedTuple):
    """Adds -slope r_ij - softplus(r_ij - BIAS_REACH) to the logits, and hides absent keys."""

    r: Value  # the positions (electrons, 3)
    slopes: Array  # (heads,)
    present: Array | None

    def logits(self) -> Value:
        """(i, j, heads)."""
        distances = electron_electron(self.r, self.present)[1][..., None]
        logits = -(distances * self.slopes + softplus(distances - BIAS_REACH))
        if self.present is None:
            return logits
        return logits + jnp.where(self.present, 0, _ABSENT_LOGIT).astype(logits.dtype)[:, None]


def attention(query: Value, key: Value, value: Value) -> Value:
    """sum_j softmax_j(q_i . k_j / sqrt(width)) v_j; all shapes are (electrons, heads, width)."""
    if arithmetic.current().fused_gradients and query.dtype == jnp.float32:
        from nnvmc.kernels.attention import MOST_ELECTRONS, WIDEST_HEAD

        n, _, width = query.shape
        if query.shape == key.shape == value.shape and n <= MOST_ELECTRONS and width <= WIDEST_HEAD:
            kernel, twin = (functools.partial(f, gate=None, bias=None) for f in (_kernel, _twin))
            with Algorithm.ATTENTION.scope():
                return fusion.fused_both_ways(kernel, _backward, twin, query, key, value)
    return gated_attention(query, key, value, None, None)


def _backward(query: Array, key: Array, value: Array, cotangent: Array) -> tuple:
    from nnvmc.kernels import attention_gradient
    from nnvmc.kernels.call import call

    operands = *map(fusion.narrow_array, (query, key, value)), cotangent
    return call(attention_gradient.launch, (), operands)


@Algorithm.ATTENTION.scope()
def gated_attention(
    query: Value, key: Value, value: Value, gate: Value | None, bias: DistanceBias | None
) -> Value:
    """`attention` with biased logits, times sigmoid(gate)."""
    mode, operands = arithmetic.current(), (query, key, value, gate, bias)
    # Without tensor cores, the kernel's loop over the tangents runs out of registers.
    gains = mode.half_tangents or mode.kernel_products != "ieee" or not isinstance(query, Jet)
    if mode.fused and gains and query.dtype == jnp.float32:
        from nnvmc.kernels.attention import MOST_ELECTRONS, WIDEST_HEAD

        n, _, width = query.shape
        alike = len({(isinstance(x, Jet), x.shape) for x in operands[:4] if x is not None}) == 1
        is_square = not isinstance(query, Jet) or query.support.n_electrons == n
        if alike and is_square and n <= MOST_ELECTRONS and width <= WIDEST_HEAD:
            return fusion.fused(_kernel, _twin, *operands)
        limits = f"{MOST_ELECTRONS} electrons and heads of {WIDEST_HEAD}"
        fusion.note_fallback("attention", f"the kernel takes operands of one shape, up to {limits}")
    return _twin(*operands)


def _kernel(
    query: Value, key: Value, value: Value, gate: Value | None, bias: DistanceBias | None
) -> Value:
    from nnvmc.kernels import attention
    from nnvmc.kernels.call import call

    mode, support, sites = arithmetic.current(), fusion.support_of(query), None
    if isinstance(query, Jet) and isinstance(key, Jet):
        query, key = _alike(query, key)
        value, gate = jax.tree.map(lambda x: _alike(x)[0], (value, gate))
    if bias:
        r = fusion.value_of(bias.r)
        present = jnp.ones(len(r)) if bias.present is None else bias.present
        sites = jnp.column_stack([r, present.astype(r.dtype)])
    products = mode.kernel_products
    arrays = call(
        attention.launch,
        (bias and bias.slopes,),
        (*jax.tree.map(fusion.narrow_parts, (query, key, value, gate)), sites),
        products=(products, mode.tangent_products),
        reach=BIAS_REACH,
    )
    return fusion.assemble(arrays, support and Support(support.n_electrons))


def _twin(
    query: Value, key: Value, value: Value, gate: Value | None, bias: DistanceBias | None
) -> Value:
    offsets = bias.logits() if bias else None
    if isinstance(query, Jet) and isinstance(key, Jet) and isinstance(value, Jet):
        q, k, v = (x.widened() for x in (*_alike(query, key), value.dense()))
        mixed = _attention_jet(q, k, v, offsets)
        return (mixed if gate is None else mixed * sigmoid(gate)).narrowed()
    logits = _logits(jnp.asarray(query), jnp.asarray(key))
    if offsets is not None:
        logits += jnp.asarray(offsets).transpose(2, 0, 1)
    attended = _mix(jax.nn.softmax(logits), jnp.asarray(value))
    return attended if gate is None else attended * sigmoid(gate)


def _alike(*jets: Jet) -> Sequence[Jet]:
    """All as one-electron jets if they are, else all dense."""
    return jets if all(x.support.is_one_electron for x in jets) else [x.dense() for x in jets]


def _logits(q: Array, k: Array) -> Array:
    return jnp.einsum("ihd,jhd->hij", q, k) / math.sqrt(q.shape[-1])


def _mix(weights: Array, v: Array) -> Array:
    return jnp.einsum("hij,jhd->ihd", weights, v)


def _attention_jet(q: Jet, k: Jet, v: Jet, bias: Value | None) -> Jet:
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
    s = _logits(q.value, k.value)
    if bias is not None:
        assert isinstance(bias, Jet), "a bias on jets needs the positions as a jet"
        bias = bias.transpose(2, 0, 1)
        s, ds, ls = s + bias.value, ds + jnp.moveaxis(bias.tangents, 0, 2), ls + bias.laplacian

    p = jax.nn.softmax(s)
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
