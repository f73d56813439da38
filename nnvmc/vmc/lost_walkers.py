"""Replacing the odd walker at which psi has underflowed, or is singular.

No move is ever accepted from there, and its energy would spoil every later step.
"""

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.runtime import parallel

_MOST_LOST = 0.25  # of the walkers. Beyond that the fault is the wave function's.


def are_few(is_lost: Array) -> Array:
    """For each molecule of `is_lost` (walkers, ...)."""
    return jnp.sum(is_lost, 0) <= max(1, _MOST_LOST * len(is_lost))


def replaced(r: Array, is_lost: Array) -> Array:
    """`r` (walkers, ..., electrons, 3), with a lost one as a copy of the sound one before it."""
    places = jax.lax.broadcasted_iota(jnp.int32, is_lost.shape, 0)
    before = jax.lax.cummax(jnp.where(is_lost, -1, places))
    donors = jnp.where(before < 0, before[-1], before)
    return jnp.take_along_axis(r, jnp.where(donors < 0, places, donors)[..., None, None], 0)


def replaced_on_each_device(r: Array, is_lost: Array) -> Array:
    """So that no positions pass between devices."""
    return parallel.on_each_device(replaced, len(r), (0, 0))(r, is_lost)
