"""Each atom's neighbours, as `ops.atom_messages` takes them."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.ops.neighbours import AnyArray, segments, within


def neighbour_lists(species: AnyArray, coords: AnyArray, reach: float, slots: int) -> Array:
    """(N, slots). They are whole, and so symmetric, if `slots` is at least the `longest_list`."""
    return segments(_pairs(species, coords, reach), slots)


def longest_list(species: AnyArray, coords: AnyArray, reach: float) -> Array:
    return jnp.max(jnp.sum(_pairs(species, coords, reach), 1, np.int32))


def slots_for(longest: int, n_atoms: int) -> int:
    """With room to grow, but no more than for all pairs."""
    return max(1, min(8 * math.ceil((1.15 * longest + 1) / 8), n_atoms - 1))


def _pairs(species: AnyArray, coords: AnyArray, reach: float) -> Array:
    real = (species[:, None] >= 0) & (species >= 0) & ~np.eye(len(species), dtype=bool)
    return jnp.logical_and(real, within(coords, coords, reach))
