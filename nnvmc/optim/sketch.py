"""A few random combinations of each walker's scores, whose Gram matrix is nearly that of all.

Each score is added to one column with a random sign (Clarkson and Woodruff, arXiv:1207.6365).
Devices then exchange those columns, and not every walker's scores.
"""

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.optim.gram import summed_over_blocks

# The sketch's eigenvalues are then within a factor (1 ± 1 / sqrt(8))^2 of the true ones.
COLUMNS_FOR_A_WALKER = 8


def plain_sketch(key: Array, scores: Array) -> Array:
    """(walkers, columns), of scores (walkers, *shape)."""
    rows, width = jax.vmap(jnp.ravel)(scores), COLUMNS_FOR_A_WALKER * len(scores)
    sign_key, shift_key = jax.random.split(key)
    rows *= jax.random.rademacher(sign_key, rows.shape[1:], rows.dtype)
    rows = jnp.pad(rows, [(0, 0), (0, -rows.shape[1] % width)]).reshape(len(rows), -1, width)
    return jnp.roll(rows.sum(1), jax.random.randint(shift_key, (), 0, width), 1)


def dense_sketch(key: Array, x: Array, d: Array) -> Array:
    """Of O_b = sum_t x_bt (x) d_bt."""
    return summed_over_blocks(x, d, lambda i, d: plain_sketch(jax.random.fold_in(key, i), x.mT @ d))
