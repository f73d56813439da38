"""Gram matrices K[b, b'] = O_b . O_b' (walkers, walkers) of one group of scores.

Each function first subtracts a vector that is common to all walkers, as near their mean as it
cheaply can. Centring K afterwards removes the rest, and then has few digits to cancel. With
`split`, the long products run on tensor cores, as BF16x3. One product of 11 bits is too coarse:
where K is ill-conditioned, the solve amplifies that error beyond the step itself.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops.products import SPLITS, pieces_of
from nnvmc.optim.scores import summed_outer

# The most entries of per-walker gradients that exist at once: 134 MB in float32.
_BLOCK_ENTRIES = 2**25
# Writing two products and reading them back takes a GPU as long as this many multiply-adds.
_TRAFFIC = 128


def plain_gram(scores: Array, split: bool, mean: Array | None = None) -> Array:
    """Of scores (walkers, *shape). Giving their `mean` saves a pass over them."""
    rows = jax.vmap(jnp.ravel)(scores - (scores.mean(0) if mean is None else mean))
    if not split:
        return _inner(rows, rows)
    high, low = pieces_of(rows, SPLITS["bf16x3"])
    crossed = _inner(low, high)  # the third product is its transpose
    return crossed + crossed.T + _inner(high, high)


def dense_gram(x: Array, d: Array, split: bool) -> Array:
    """Of O_b = sum_t x_bt (x) d_bt, by the cheaper route. Both are (walkers, positions, width)."""
    n_positions, fan_in, features = x.shape[1] + 1, x.shape[2], d.shape[2]
    pairs = n_positions * (n_positions // 2 + 1)
    by_positions = pairs * (fan_in + features + _TRAFFIC) < fan_in * features
    return (_by_positions if by_positions else _by_gradients)(x, d, split)


def _factors(x: Array, split: bool) -> tuple[Array, Array]:
    """Two arrays whose rows have the inner products of the rows of `x`."""
    if not split:
        return x, x
    high, low = pieces_of(x, SPLITS["bf16x3"])
    return jnp.concatenate([low, high, high], -1), jnp.concatenate([high, low, high], -1)


def _inner(left: Array, right: Array) -> Array:
    if left.dtype != jnp.bfloat16:
        return left @ right.mT
    return jnp.matmul(left, right.mT, precision="default", preferred_element_type=jnp.float32)


def _by_gradients(x: Array, d: Array, split: bool) -> Array:
    def gram_of(_: Array | int, d: Array) -> Array:
        return plain_gram(x.mT @ d, split, summed_outer(x, d) / len(x))

    return summed_over_blocks(x, d, gram_of)


def summed_over_blocks(x: Array, d: Array, term: Callable[[Array | int, Array], Array]) -> Array:
    """`term(number, block)` for blocks of the features of `d`, whose gradients can be formed."""
    (n_walkers, n_positions, fan_in), features = x.shape, d.shape[2]
    n_blocks = min(features, -(-n_walkers * fan_in * features // _BLOCK_ENTRIES))
    if n_blocks <= 1:
        return term(0, d)
    d = jnp.pad(d, [(0, 0), (0, 0), (0, -features % n_blocks)])
    blocks = jnp.moveaxis(d.reshape(n_walkers, n_positions, n_blocks, -1), 2, 0)

    def add(total: Array, numbered: tuple[Array, Array]) -> tuple[Array, None]:
        return total + term(*numbered), None

    zeros = jnp.zeros_like(jax.eval_shape(term, 0, blocks[0]))
    return jax.lax.scan(add, zeros, (jnp.arange(n_blocks), blocks))[0]


def _by_positions(x: Array, d: Array, split: bool) -> Array:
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
    factors = _factors(x, split), _factors(d, split)

    def add(offset: Array, total: Array) -> Array:
        inputs, outputs = (_inner(left, jnp.roll(right, offset, 0)) for left, right in factors)
        term = jnp.sum(inputs * outputs, 0)
        is_own_opposite = 2 * offset % n_positions == 0
        return total + jnp.where(is_own_opposite, term / 2, term)

    zeros = jnp.zeros((n_walkers, n_walkers), x.dtype)
    half = jax.lax.fori_loop(0, n_positions // 2 + 1, add, zeros)
    return half + half.T
