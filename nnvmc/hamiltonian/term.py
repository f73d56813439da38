"""The Hamiltonian as a sum of named terms, in hartree."""

import abc
import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops.low_rank import Cache, Updates
from nnvmc.runtime.chunking import Chunking
from nnvmc.types import BoundPsi, System

Piece = Callable[..., Array]
"""A function of one walker (electrons, 3), and of what `Term.summed` passes beside it."""


class Term(abc.ABC):
    """(term psi) / psi, as a sum of pieces. By default a walker has one, and it gets a key."""

    differentiates: ClassVar[bool] = False  # if not, psi is computed as the sampler computes it

    @abc.abstractmethod
    def local(self, psi: BoundPsi, system: System, r: Array, *where: Array) -> Array:
        """One piece."""

    def summed(self, piece: Piece, system: System, keys: Array, r: Array, by: Chunking) -> Array:
        """The sum of `piece` for each of one device's walkers."""
        return by.map(piece, r, keys)


@dataclasses.dataclass(frozen=True)
class Hamiltonian:
    terms: Mapping[str, Term]
    chunking: Chunking

    def sum(
        self, piece_of: Callable[[Term], Piece], system: System, keys: Array, r: Array
    ) -> tuple[Array, dict[str, Array]]:
        """The total and each term's part, by walker. The pieces are energies, or their slopes."""
        arguments = system, keys, r, self.chunking
        parts = {name: x.summed(piece_of(x), *arguments) for name, x in self.terms.items()}
        return functools.reduce(operator.add, parts.values()), parts


Ratios = Callable[[Array, Array], Array]
"""psi' / psi (points,), after moves of some electrons (points, m) to positions (points, m, 3)."""


def ratios_afresh(psi: BoundPsi, r: Array) -> Ratios:
    """From one batch of whole evaluations."""

    def ratios(movers: Array, positions: Array) -> Array:
        is_moved = (movers[..., None] == jnp.arange(len(r)))[..., None]
        others = jnp.where(is_moved.any(1), jnp.sum(is_moved * positions[:, :, None], 1), r)
        sign, log_abs = jax.vmap(psi)(jnp.concatenate([r[None], others]))
        return sign[1:] * sign[0] * jnp.exp(log_abs[1:] - log_abs[0])

    return ratios


def ratios_at(psi: BoundPsi, r: Array) -> Ratios:
    """From one cache for all calls, if psi has low-rank updates."""
    return cached_ratios(psi, psi.cached(r)) if isinstance(psi, Updates) else ratios_afresh(psi, r)


def cached_ratios(psi: Updates, cache: Cache) -> Ratios:
    def ratio(movers: Array, positions: Array) -> Array:
        sign, log_abs = psi.changed(cache, movers, positions).psi
        return sign * cache.psi.sign * jnp.exp(log_abs - cache.psi.log_abs)

    return jax.vmap(ratio)
