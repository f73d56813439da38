"""Gram matrices K[b, b'] = O_b . O_b' (walkers, walkers) of one group of scores.

Each function first subtracts a vector that is common to all walkers, as near their mean as it
cheaply can. Centring K afterwards removes the rest, and then has few digits to cancel.

If `coarse`, the scores are then rounded to 11 bits, and multiplied on tensor cores. That is the exact
Gram matrix of slightly different scores, whose error a ridge of 10^-4 K[b, b] already outweighs.
"""

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.optim.scores import summed_outer

# The most entries of per-walker gradients that exist at once: 134 MB in float32.
_BLOCK_ENTRIES = 2**25
# Writing two products and reading them back takes a GPU as long as this many multiply-adds.
_TRAFFIC = 128
_LARGEST_HALF = 2.0**15


def plain_gram(scores: Array, coarse: bool) -> Array:
    """Of scores (walkers, *shape)."""
    rows = _rounded(jax.vmap(jnp.ravel)(scores - scores.mean(0)), coarse)
    return _inner(rows, rows, coarse)


def dense_gram(x: Array, d: Array, coarse: bool) -> Array:
    """Of O_b = sum_t x_bt (x) d_bt, by the cheaper route. Both are (walkers, positions, width)."""
    n_positions, fan_in, features = x.shape[1] + 1, x.shape[2], d.shape[2]
    pairs = n_positions * (n_positions // 2 + 1)
    by_positions = pairs * (fan_in + features + _TRAFFIC) < fan_in * features
    return (_by_positions if by_positions else _by_gradients)(x, d, coarse)


def _rounded(x: Array, coarse: bool) -> Array:
    return jax.lax.reduce_precision(x, 8, 10) if coarse else x


def _inner(left: Array, right: Array, coarse: bool) -> Array:
    return jnp.matmul(left, right.mT, precision="tensorfloat32" if coarse else None)


def _of_gradients(x: Array, d: Array, coarse: bool) -> Array:
    """The gradients are large, so their mean and their sizes come from their factors."""
    mean = summed_outer(x, d) / len(x)
    rows = jax.vmap(jnp.ravel)(x.mT @ d - mean)
    if not coarse:
        return rows @ rows.T
    bounds = jnp.sum(jnp.abs(x).max(2) * jnp.abs(d).max(2), 1) + jnp.abs(mean).max()
    units = jnp.maximum(bounds, 1e-15)[:, None] / _LARGEST_HALF
    rows = (rows / units).astype(jnp.float16)
    inner = jnp.matmul(rows, rows.T, precision="default", preferred_element_type=x.dtype)
    return inner * units * units.T


def _by_gradients(x: Array, d: Array, coarse: bool) -> Array:
    """Forms each walker's gradient, for a block of output features at a time."""
    (n_walkers, n_positions, fan_in), features = x.shape, d.shape[2]
    n_blocks = min(features, -(-n_walkers * fan_in * features // _BLOCK_ENTRIES))
    if n_blocks <= 1:
        return _of_gradients(x, d, coarse)
    d = jnp.pad(d, [(0, 0), (0, 0), (0, -features % n_blocks)])
    blocks = jnp.moveaxis(d.reshape(n_walkers, n_positions, n_blocks, -1), 2, 0)

    def add(total: Array, block: Array) -> tuple[Array, None]:
        return total + _of_gradients(x, block, coarse), None

    return jax.lax.scan(add, jnp.zeros((n_walkers, n_walkers), x.dtype), blocks)[0]


def _by_positions(x: Array, d: Array, coarse: bool) -> Array:
    """K[b, b'] = sum over t, t' of (x_bt . x_b't') (d_bt . d_b't'), one offset t' - t at a time.

    Opposite offsets give transposed terms, so only half of them are computed.
    """
    # With m the mean input and D_b = sum_t d_bt, O_b = sum_t (x_bt - m) (x) d_bt + m (x) D_b.
    # The last term is one more position, and can be centred exactly.
    mean, summed = x.mean((0, 1)), d.sum(1, keepdims=True)
    x = jnp.concatenate([x - mean, jnp.broadcast_to(mean, (len(x), 1, len(mean)))], 1)
    d = jnp.concatenate([d, summed - summed.mean(0)], 1)
    x, d = x.swapaxes(0, 1), d.swapaxes(0, 1)
    n_positions, n_walkers, _ = x.shape
    factors = _rounded(x, coarse), _rounded(d, coarse)

    def add(offset: Array, total: Array) -> Array:
        inputs, outputs = (_inner(z, jnp.roll(z, offset, 0), coarse) for z in factors)
        term = jnp.sum(inputs * outputs, 0)
        is_own_opposite = 2 * offset % n_positions == 0
        return total + jnp.where(is_own_opposite, term / 2, term)

    zeros = jnp.zeros((n_walkers, n_walkers), x.dtype)
    half = jax.lax.fori_loop(0, n_positions // 2 + 1, add, zeros)
    return half + half.T
