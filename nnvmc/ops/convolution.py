"""SchNet's convolution, z_i = sum_j w(|r_i - s_j|) * h_j, with its forward-Laplacian rule.

A filter depends on one distance, so two scalar derivatives stand for all its tangents, and no
message's tangents are ever formed.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.ops import arithmetic, fusion, linear
from nnvmc.ops.filters import Filter, Tap
from nnvmc.ops.jet import Jet, Support, Value
from nnvmc.ops.neighbours import Neighbours, Senders
from nnvmc.ops.pointwise import with_derivatives
from nnvmc.runtime.labels import Algorithm

_LONGEST_UNROLLED_SUM = 32  # beyond it, a matrix product over all electrons takes over


@dataclasses.dataclass(frozen=True)
class Convolution:
    """The twin passes each kind's layers through its entry of `taps`, for KFAC to see."""

    cutoff: float | None = None
    taps: dict[str, Tap] = dataclasses.field(default_factory=dict)

    @Algorithm.CONVOLUTION.scope()
    def __call__(
        self,
        filters: dict[str, Filter],
        r: Value,
        nuclei: Array | None,
        features: Value,
        neighbours: Neighbours,
    ) -> Value:
        """(electrons, kinds * width), the kinds in the order of `filters`.

        The senders are the electrons at `r`, or else the `nuclei`, and have `features`
        (senders, width). The features of nuclei must not depend on `r`.
        """
        features = features.dense() if isinstance(features, Jet) else features
        untapped = dataclasses.replace(self, taps={})

        def convolve(senders: Senders) -> fusion.Parts:
            operands = [*filters.values()], r, nuclei, features, [senders[k] for k in filters]
            if _has_kernel(*operands[:2]):
                return fusion.parts(fusion.fused(self._kernel, untapped._twin, *operands))
            return fusion.parts(self._twin(*operands, [self.taps.get(k) for k in filters]))

        return fusion.assemble(neighbours.choose(convolve), _support(r, nuclei))

    def _twin(
        self,
        filters: list[Filter],
        r: Value,
        nuclei: Array | None,
        features: Value,
        senders: list[Array],
        taps: list[Tap | None] | None = None,
    ) -> Value:
        sums = []
        for kind, weights in enumerate(filters):
            w = functools.partial(weights.at, cutoff=self.cutoff, tap=taps[kind] if taps else None)
            sums.append(_sum_of_messages(w, r, nuclei, features, senders[kind]))
        z = linear.concatenate(sums, -1)
        return z.narrowed() if isinstance(z, Jet) else z

    def _kernel(
        self,
        filters: list[Filter],
        r: Value,
        nuclei: Array | None,
        features: Value,
        senders: list[Array],
    ) -> Value:
        from nnvmc.kernels import convolution
        from nnvmc.kernels.call import call

        slots, support = max(x.shape[1] for x in senders), _support(r, nuclei)
        padded = [
            jnp.pad(x, [(0, 0), (0, slots - x.shape[1])], constant_values=-1) for x in senders
        ]
        weights = tuple(tuple(jax.tree.leaves(f)) for f in filters)
        mode = arithmetic.current()
        sent = fusion.narrow_parts(features) if nuclei is None else (features,)
        arrays = call(
            convolution.launch,
            (weights,),
            (fusion.value_of(r), nuclei, sent, jnp.stack(padded, 1)),
            cutoff=self.cutoff,
            tangent_type=support and mode.tangent_type(r.dtype).name,
            products=mode.kernel_products,
        )
        return fusion.assemble(arrays, support)


def _has_kernel(filters: list[Filter], r: Value) -> bool:
    mode = arithmetic.current()
    on_tensor_cores = filters[0].hidden.scales is not None or mode.kernel_products != "ieee"
    if not (mode.fused and on_tensor_cores and r.dtype == jnp.float32):
        return False
    from nnvmc.kernels.convolution import WIDEST

    widest = max(*filters[0].hidden.entries.shape, *filters[0].output.entries.shape)
    if widest > WIDEST:
        fusion.note_fallback("a convolution", f"its filters are wider than {WIDEST}")
    return widest <= WIDEST


def _support(r: Value, nuclei: Array | None) -> Support | None:
    if not isinstance(r, Jet):
        return None
    return Support(r.support.n_electrons) if nuclei is None else r.support


def edge_geometry(
    r: Array, nuclei: Array | None, senders: Array
) -> tuple[Array, Array, Array, Array]:
    """For each slot: a valid index of a sender, 1 if it is in use, r_i - s_j, and its length."""
    j, live = jnp.maximum(senders, 0), senders >= 0
    displacements = r[:, None] - jnp.asarray(r if nuclei is None else nuclei)[j]
    # The root has no derivative at zero, and masking a NaN afterwards leaves a NaN.
    distances = jnp.sqrt(jnp.where(live, jnp.sum(displacements**2, -1), 1))
    return j, live[..., None].astype(r.dtype), displacements, distances


def _sum_of_messages(
    filter_at: Callable[[Array], Array], r: Value, nuclei: Array | None, h: Value, senders: Array
) -> Value:
    j, live, displacements, distances = edge_geometry(fusion.value_of(r), nuclei, senders)
    if not isinstance(r, Jet):
        return jnp.sum(live * filter_at(distances) * jnp.asarray(h)[j], 1)
    n = r.shape[0]
    w, slope, curvature = (live * x for x in with_derivatives(filter_at, distances))
    slope /= distances[..., None]  # times a displacement, this is the gradient along r_i
    sent, directions = jnp.asarray(fusion.value_of(h))[j], jnp.moveaxis(displacements, -1, 0)
    value, pull = jnp.sum(w * sent, 1), slope * sent
    laplacian = jnp.sum(curvature * sent + 2 * pull, 1)
    own = jnp.sum(directions[..., None] * pull, 2)
    if nuclei is not None:
        return Jet(value, own, laplacian, r.support)

    # Electron e moves every filter of its own sum, and in any other sum the one in its slot.
    pulled = _by_sender(pull, senders)
    towards = r.value[:, :, None] - r.value.T
    is_own = np.eye(n, dtype=bool)[:, None, :, None]
    tangents = jnp.where(is_own, own, towards[..., None] * pulled[:, None]).reshape(3 * n, n, -1)
    laplacian *= 2
    if isinstance(h, Jet):
        if senders.shape[1] <= _LONGEST_UNROLLED_SUM:
            # Slot by slot, which XLA on a CPU runs up to four times as fast as a reduction.
            tangents += sum(w[:, s] * h.tangents[:, j[:, s]] for s in range(senders.shape[1]))
        else:
            tangents += jnp.einsum("jif,tjf->tif", _by_sender(w, senders), h.widened().tangents)
        by_electron = h.tangents.reshape(n, 3, *h.shape)
        along_receiver, along_sender = (by_electron[e, :, j] for e in (np.arange(n)[:, None], j))
        along_edge = along_receiver.astype(r.dtype) - along_sender
        crossed = slope * jnp.sum(displacements[..., None] * along_edge, 2)
        laplacian += jnp.sum(w * h.laplacian[j] + 2 * crossed, 1)
    return Jet(value, tangents, laplacian, Support(n))


def _by_sender(x: Array, senders: Array) -> Array:
    """From (receivers, slots, width) to (senders, receivers, width), with zeros for no edge."""
    electrons = np.arange(len(x))
    is_slot = senders == electrons[:, None, None]
    # For all pairs these methods are NumPy's. XLA would take minutes to fold them on a long chain.
    return x[electrons, is_slot.argmax(-1)] * is_slot.any(-1)[..., None]
