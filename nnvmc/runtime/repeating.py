"""Repeating the odd walker for which a quick way gave no answer."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")


def repeated_where_nan(values: Tree, again: Callable[..., Tree], *batches: Array) -> Tree:
    """`values` by walker, with `again(*batches)`, one walker at a time, for any that has a NaN."""
    flags = [jnp.isnan(x).reshape(len(x), -1).any(1) for x in jax.tree.leaves(values)]
    is_open = jnp.any(jnp.stack(flags), 0)
    (walkers,) = jnp.nonzero(is_open, size=len(is_open))

    def repeat(turn: Array, values: Tree) -> Tree:
        found = again(*(x[walkers[turn]][None] for x in batches))
        return jax.tree.map(lambda x, y: x.at[walkers[turn]].set(y[0]), values, found)

    return jax.lax.fori_loop(0, is_open.sum(), repeat, values)
