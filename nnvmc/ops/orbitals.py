"""Orbital matrices from a network's outputs and their envelopes."""

import dataclasses
from collections.abc import Sequence

from nnvmc.ops import linear
from nnvmc.ops.jet import Jet, Value


@dataclasses.dataclass(frozen=True, eq=False)
class Orbitals(Jet):
    """A jet of orbital matrices that remembers its factors.

    The determinants' kernel reads those instead, and the compiler then drops the tangents of the
    product, which would be the largest array of all. Any other operation sees an ordinary jet.
    """

    blocks: Sequence[Value]
    envelopes: Sequence[Value]


def orbital_matrices(blocks: Sequence[Value], envelopes: Sequence[Value]) -> Value:
    """(determinants, N, N), from each spin's block and envelope (rows, determinants * N)."""
    product = linear.concatenate([y * e for y, e in zip(blocks, envelopes, strict=True)], 0)
    n = product.shape[0]
    matrices = product.reshape(n, -1, n).transpose(1, 0, 2)
    if not isinstance(matrices, Jet) or not _follow_their_own_electrons(blocks, envelopes):
        return matrices
    arrays = matrices.value, matrices.tangents, matrices.laplacian
    return Orbitals(*arrays, matrices.support, blocks, envelopes)


def _follow_their_own_electrons(blocks: Sequence[Value], envelopes: Sequence[Value]) -> bool:
    """Whether all are jets, and row i of the envelopes depends on electron i alone."""
    electrons: list[int] = []
    for y, envelope in zip(blocks, envelopes, strict=True):
        if not (isinstance(y, Jet) and isinstance(envelope, Jet) and envelope.support.rank == 1):
            return False
        electrons += envelope.support.axes[0]
        n = envelope.support.n_electrons
    return electrons == list(range(n))
