"""The Hamiltonian as a sum of named terms, in hartree."""

import abc
import dataclasses
import enum
import functools
import operator
from collections.abc import Callable, Mapping
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from nnvmc.runtime.chunking import Chunking
from nnvmc.types import BoundPsi, System

Piece = Callable[..., Array]
"""A function of one walker (electrons, 3), and of what `Term.summed` passes beside it."""


def no_keys(r: Array) -> Array:
    """For walkers whose Laplacian is exact, and so ignores its keys."""
    return jnp.zeros((len(r), 2), jnp.uint32)


class Needs(enum.Enum):
    """How psi is computed for a term."""

    VALUES = enum.auto()  # as the sampler does
    LAPLACIAN = enum.auto()
    PLAIN = enum.auto()  # so that JAX can transform it in any way


class Term(abc.ABC):
    """(term psi) / psi, as a sum of pieces. By default a walker has one, and it gets a key."""

    needs: ClassVar[Needs] = Needs.VALUES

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
