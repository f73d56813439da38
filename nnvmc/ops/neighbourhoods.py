"""The sparse forward Laplacian, where an electron's features depend only on those near it.

Row i of a jet then has tangents along the electrons of i's own list, of which the first is i. To
whatever treats each row by itself, that is a dense jet of as many electrons as a list has slots.
Only the operations here mix rows, and know the lists.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.ops import arithmetic, fusion
from nnvmc.ops.determinant import determinant_sum, signed_sum
from nnvmc.ops.elimination import slogdet_and_inverse
from nnvmc.ops.jet import Jet, Support, Value
from nnvmc.ops.neighbours import largest_in_batch, segments, within
from nnvmc.runtime.labels import Algorithm, Part
from nnvmc.types import Psi

_SLOTS_IN_A_ROUND = 8


class Ends(NamedTuple):
    """The receivers or the senders of some messages. The leading axes of the two broadcast."""

    r: Any
    is_up: Any
    features: Any

    def at(self, index: Any) -> "Ends":
        return Ends(self.r[index], jnp.asarray(self.is_up)[index], self.features[index])


Message = Callable[[Ends, Ends, Array], Value]
"""From receivers, senders and which of their pairs are real. It is zero beyond the cutoff."""


@dataclasses.dataclass(frozen=True)
class Neighbourhoods:
    """Of one walker. On arrays no list has a size; on jets, one that overflows makes psi NaN."""

    near: Array  # (N, N), without the diagonal
    lists: Array  # (N, slots); an empty slot holds -1

    @classmethod
    @Part.FEATURES.scope()
    def of(cls, r: Value, cutoff: float) -> Self:
        r, n = fusion.value_of(r), r.shape[0]
        near = within(r, r, cutoff) & ~np.eye(n, dtype=bool)
        others = segments(near, (arithmetic.current().list_slots[0] or n) - 1)
        return cls(near, jnp.hstack([jnp.arange(n, dtype=others.dtype)[:, None], others]))

    @Algorithm.CONVOLUTION.scope()
    def received(self, message: Message, receivers: Ends, senders: Ends) -> Value:
        """The sum of each electron's messages. Jets must be one-electron jets."""
        if not isinstance(receivers.r, Jet):
            return self._in_rounds(message, receivers.at(np.s_[:, None]), senders)
        others = self.lists[:, 1:]
        if not others.size:
            return self.on_lists(receivers.features[:, 0] * 0)
        ends = _as_end(receivers, self.lists[:, :1], 0), _as_end(senders, others, 1)
        each = message(*ends, others >= 0)
        assert isinstance(each, Jet)
        own, theirs = each.tangents[:3].sum(2), jnp.moveaxis(each.tangents[3:], 2, 0)
        tangents = jnp.concatenate([own, theirs.reshape(-1, *own.shape[1:])])
        return Jet(each.value.sum(1), tangents, each.laplacian.sum(1), self._support)

    def on_lists(self, x: Value) -> Value:
        """A one-electron jet, to be combined with what was `received`."""
        if not isinstance(x, Jet):
            return x
        padding = [(0, 3 * self.lists.shape[1] - 3)] + [(0, 0)] * x.ndim
        return Jet(x.value, jnp.pad(x.tangents, padding), x.laplacian, self._support)

    def sums(self, groups: np.ndarray, x: Value) -> Value:
        """(groups, width), over the rows of `x` that each of `groups` (groups, N) marks."""
        weights = jnp.asarray(groups, x.dtype)
        if not isinstance(x, Jet):
            return weights @ x
        by_mover = self._by_mover(x.widened().tangents)
        tangents = jnp.einsum("gns,nsaw->nagw", weights[:, self.lists], by_mover)
        tangents = tangents.reshape(-1, *tangents.shape[2:])
        return Jet(weights @ x.value, tangents, weights @ x.laplacian, Support(len(self.lists)))

    @Part.DETERMINANTS.scope()
    def determinant_sum(self, rows: Value) -> Psi:
        """Of (N, determinants, N). With T^n = (grad_n A) A^-1 on the electrons of n's list,

        grad_n ln|det A| = tr T^n, and lap ln|det A| = tr(lap A A^-1) - sum_n tr(T^n . T^n).
        """
        if not isinstance(rows, Jet):
            return determinant_sum(rows.swapaxes(0, 1))
        signs, logs, inverses = slogdet_and_inverse(rows.value.swapaxes(0, 1))
        duals = inverses.transpose(2, 0, 1)
        slopes = self._by_mover(rows.widened().tangents)
        t = jnp.einsum("nsakj,ntkj->nakst", slopes, duals[self.lists])
        tangents = jnp.trace(t, axis1=3, axis2=4).reshape(-1, len(logs))
        laplacian = jnp.sum(rows.laplacian * duals, (0, 2)) - jnp.sum(t * t.mT, (0, 1, 3, 4))
        logs = jnp.where(self.near.sum(1).max() < self.lists.shape[1], logs, jnp.nan)
        return signed_sum(signs, Jet(logs, tangents, laplacian, Support(len(duals))))

    @property
    def _support(self) -> Support:
        return Support(self.lists.shape[1])

    def _by_mover(self, tangents: Array) -> Array:
        """(n, s, 3, ...): along r_n, of the row in slot s of n's list. Lists are symmetric."""
        n, slots = self.lists.shape
        places = jnp.where(self.near, jnp.cumsum(self.near, 1, dtype=np.int32), 0)
        places = jnp.minimum(places[self.lists, np.arange(n)[:, None]], slots - 1)
        found = tangents.reshape(slots, 3, *tangents.shape[1:])[places, :, self.lists]
        return jnp.where(jnp.expand_dims(self.lists >= 0, range(2, found.ndim)), found, 0)

    def _in_rounds(self, message: Message, receivers: Ends, senders: Ends) -> Value:
        """A few slots at a time, while any walker has more. No round's messages are kept."""
        n, size = len(self.near), _SLOTS_IN_A_ROUND
        if n <= 2 * size:
            return jnp.sum(jnp.asarray(message(receivers, senders.at(None), self.near)), 1)
        longest = largest_in_batch(self.near.sum(1).max())

        def one_round(first: Array) -> Array:
            listed = segments(self.near, size, first)
            return jnp.sum(jnp.asarray(message(receivers, senders.at(listed), listed >= 0)), 1)

        nothing = jnp.zeros((n, senders.features.shape[-1]), senders.r.dtype)

        @jax.checkpoint
        def if_needed(first: Array) -> Array:
            return jax.lax.cond(first < longest, one_round, lambda _: nothing, first)

        firsts = jnp.arange(0, n - 1, size, dtype=np.int32)
        return jax.lax.scan(lambda total, x: (total + if_needed(x), None), nothing, firsts)[0]


def _as_end(ends: Ends, index: Array, end: int) -> Ends:
    """The rows `index` of one-electron jets, as dense jets of a pair's two electrons."""

    def of_pair(x: Jet) -> Jet:
        tangents = x.widened().tangents[:, index]
        padding = [(3 * end, 3 - 3 * end)] + [(0, 0)] * (tangents.ndim - 1)
        return Jet(x.value[index], jnp.pad(tangents, padding), x.laplacian[index], Support(2))

    return Ends(of_pair(ends.r), jnp.asarray(ends.is_up)[index], of_pair(ends.features))
