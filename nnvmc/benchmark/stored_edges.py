"""The convolution as general-purpose operations would do it: the start of the comparison.

Barriers keep XLA from fusing away the very arrays whose cost is to be shown.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc import ops
from nnvmc.ops import fusion
from nnvmc.ops.convolution import edge_geometry
from nnvmc.ops.filters import Filter, centres_and_widths, radial_basis, shifted_softplus
from nnvmc.ops.jet import Jet, Support, Value
from nnvmc.ops.neighbours import Senders
from nnvmc.ops.pointwise import with_derivatives


@dataclasses.dataclass(frozen=True)
class StoredEdges:
    """Stores all 3N tangents of each message."""

    fused_basis: bool
    scatter: bool

    def __call__(self, filters: dict[str, Filter], r: Jet, h: Jet, senders: Senders) -> Value:
        sums = [self._one_kind(filters[kind], r, h, senders[kind]) for kind in filters]
        joined = ops.concatenate(sums, -1)
        return joined.narrowed() if isinstance(joined, Jet) else joined

    def _one_kind(self, weights: Filter, r: Jet, h: Jet, senders: Array) -> Value:
        n, slots = senders.shape
        j, live, displacements, lengths = edge_geometry(r.value, None, senders)
        directions = jnp.moveaxis(displacements, -1, 0) / lengths
        distances = Jet(lengths, directions, 2 / lengths, r.support)[..., None]
        basis = self._basis(distances, len(weights.hidden.entries))
        hidden = ops.pointwise(shifted_softplus)(basis @ weights.hidden.entries + weights.bias)
        w = hidden @ weights.output.entries * live
        assert isinstance(w, Jet)

        electrons = np.arange(n)[:, None, None]
        signs = 1.0 * (electrons == np.arange(n)[:, None]) - (electrons == j)
        tangents = signs.astype(r.dtype)[:, None, :, :, None] * w.tangents
        w = Jet(w.value, tangents.reshape(3 * n, *w.shape), 2 * w.laplacian, Support(n))
        messages = _stored((w * h[j]).narrowed())
        if not self.scatter:
            return ops.sum(messages, 1)
        receivers = np.repeat(np.arange(n), slots)
        return messages.reshape(n * slots, -1).map_linear(
            lambda x: jax.ops.segment_sum(x, receivers, n)
        )

    def _basis(self, distances: Jet, size: int) -> Jet:
        if self.fused_basis:
            derivatives = with_derivatives(lambda x: radial_basis(x[..., 0], size), distances.value)
            return distances.broadcast_to(derivatives[0].shape).chain(*derivatives)
        centres, widths = (x.astype(distances.dtype) for x in centres_and_widths(size))
        distances = _stored(distances)
        envelope = _stored(ops.square(distances) * ops.exp(-distances))
        return envelope * _stored(ops.exp(-ops.square((distances - centres) / widths)))


def _stored(x: Value) -> Jet:
    assert isinstance(x, Jet)
    value, tangents, laplacian = jax.lax.optimization_barrier(fusion.parts(x))
    return Jet(value, tangents, laplacian, x.support)
