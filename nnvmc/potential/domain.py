"""What a fit has seen: how far each element's nearest few neighbours of each element have been.

Among the atoms around one centre, these distances also bound the angles.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_RANKS = "nearest", "second nearest", "third nearest"
_MARGIN = 0.04  # of a distance


class Domain(NamedTuple):
    """(elements, elements, ranks), in bohr. All distances beyond the cutoff count as that."""

    shortest: np.ndarray
    longest: np.ndarray

    @classmethod
    def of(cls, species: np.ndarray, coords: np.ndarray, n_elements: int, cutoff: float) -> Self:
        """From frames, (frames, N) and (frames, N, 3)."""
        each = jax.lax.map(lambda x: _nearest(x[0], x[1], n_elements, cutoff), (species, coords))
        own = [np.asarray(each, float)[species == element] for element in range(n_elements)]
        return cls(np.array([x.min(0) for x in own]), np.array([x.max(0) for x in own]))

    def excess(self, species: Array, coords: Array, cutoff: float) -> Array:
        """(N, elements, ranks): positive where a distance lies outside."""
        distances = _nearest(species, coords, len(self.shortest), cutoff)
        shortest, longest = (jnp.asarray(x, coords.dtype)[species] for x in self)
        return jnp.maximum(1 - distances / shortest, distances / longest - 1) - _MARGIN

    def objection(
        self, elements: Sequence[str], species: np.ndarray, coords: np.ndarray, cutoff: float
    ) -> str | None:
        arrays = jnp.asarray(species), jnp.asarray(coords)
        excess = np.asarray(self.excess(*arrays, cutoff))
        if excess.max() <= 0:
            return None
        atom, other, rank = map(int, np.unravel_index(excess.argmax(), excess.shape))

        def length(x: float) -> str:
            return f"{x:.2f}" if x < 0.999 * cutoff else f"over {cutoff:g}"

        found = length(float(_nearest(*arrays, len(elements), cutoff)[atom, other, rank]))
        low, high = (length(x[species[atom], other, rank]) for x in self)
        return (
            f"atom {atom + 1} ({elements[species[atom]]}) is {found} bohr from its {_RANKS[rank]} "
            f"{elements[other]}, and the labels have {low if low == high else f'{low} to {high}'}"
        )


def _nearest(species: Array, coords: Array, n_elements: int, cutoff: float) -> Array:
    distances = jnp.minimum(jnp.linalg.norm(coords[:, None] - coords, axis=-1), cutoff)
    counts = (species == np.arange(n_elements)[:, None]) & ~np.eye(len(coords), dtype=bool)[:, None]
    left, found = jnp.where(counts, distances[:, None], cutoff), []
    for _ in _RANKS:
        found.append(left.min(-1))
        left = jnp.where(left.argmin(-1, keepdims=True) == np.arange(len(coords)), cutoff, left)
    return jnp.stack(found, -1)
