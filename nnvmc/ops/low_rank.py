"""Psi after a move that changes only a few rows of its determinants.

With P the inverse of a matrix whose rows C become A, and E those rows of the identity,

    R = A P[:, C],    det' = det * det R,    P' = P - P[:, C] R^-1 (A P - E).
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops.determinant import signed_sum
from nnvmc.ops.elimination import slogdet, slogdet_and_inverse
from nnvmc.runtime.labels import Part
from nnvmc.types import BoundPsi, Psi


class Determinants(NamedTuple):
    signs: Array
    logs: Array
    duals: Array  # (determinants, N, N): the transposed inverses, whose row i goes with electron i

    @classmethod
    @Part.DETERMINANTS.scope()
    def of(cls, matrices: Array) -> Self:
        signs, logs, inverses = slogdet_and_inverse(matrices)
        return cls(signs, logs, inverses.mT)

    @property
    def total(self) -> Psi:
        return signed_sum(self.signs, self.logs)

    @Part.DETERMINANTS.scope()
    def replaced(self, listed: Array, rows: Array) -> "Replacement":
        """`rows` (determinants, slots, N) for the `listed` electrons, where -1 is an empty slot."""
        is_real, duals = listed >= 0, self.duals[:, listed]
        identity = jnp.eye(len(listed), dtype=rows.dtype)
        ratios = jnp.where(is_real[:, None] & is_real, rows @ duals.mT, identity)
        signs, logs = slogdet(ratios)
        return Replacement(self.signs * signs, self.logs + logs, listed, rows, duals, ratios)


class Replacement(NamedTuple):
    signs: Array
    logs: Array
    listed: Array
    rows: Array
    duals: Array  # of those rows, before
    ratios: Array

    @property
    def total(self) -> Psi:
        return signed_sum(self.signs, self.logs)

    @Part.DETERMINANTS.scope()
    def applied(self, old: Determinants, is_taken: Array) -> Determinants:
        is_own = self.listed[:, None] == jnp.arange(self.rows.shape[-1])
        changes = jnp.where(self.listed[:, None] >= 0, self.rows @ old.duals.mT - is_own, 0)
        solved = jnp.where(is_taken, slogdet_and_inverse(self.ratios)[2] @ changes, 0)
        signs, logs = _either(is_taken, (self.signs, self.logs), (old.signs, old.logs))
        return Determinants(signs, logs, old.duals - solved.mT @ self.duals)


class Cache(NamedTuple):
    """What one walker keeps between moves. The last three are any trees of arrays."""

    psi: Psi
    r: Array
    determinants: Determinants
    own: Any = None  # by electron, and changed only by its own move
    rows: Any = None  # by electron, and changed with its row
    whole: Any = None


class Change(NamedTuple):
    """A `Cache` after a move, with only the electrons that moved or are listed."""

    psi: Psi  # NaN if the list was too short, which it then is for the reverse move too
    movers: Array
    positions: Array
    determinants: Replacement
    own: Any = None
    rows: Any = None
    whole: Any = None

    def applied(self, old: Cache, is_taken: Array) -> Cache:
        def written(places: Array, tree: object, new: object) -> Any:
            places = jnp.where(is_taken & (places >= 0), places, len(old.r))
            return jax.tree.map(lambda x, y: x.at[places].set(y, mode="drop"), tree, new)

        r, own = written(self.movers, (old.r, old.own), (self.positions, self.own))
        rows = written(self.determinants.listed, old.rows, self.rows)
        psi, whole = _either(is_taken, (self.psi, self.whole), (old.psi, old.whole))
        return Cache(
            psi, r, self.determinants.applied(old.determinants, is_taken), own, rows, whole
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Updates:
    """A bound psi that can also follow moves. Each part is a pytree of its arrays."""

    psi: BoundPsi
    cached: Callable[[Array], Cache]
    changed: Callable[[Cache, Array, Array], Change]  # of the movers and their new positions

    def __call__(self, r: Any) -> Psi:
        return self.psi(r)


def _either(is_first: Array, first: tuple, second: tuple) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(is_first, x, y), first, second)
