"""Messages between electrons, m_i = sum_j w_ij * u_j, with their forward-Laplacian rule."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.ops import arithmetic, fusion, linear
from nnvmc.ops.jet import Jet, Support, Value
from nnvmc.runtime.labels import Algorithm


@Algorithm.CONVOLUTION.scope()
def messages(filters: Value, features: Value) -> Value:
    """(electrons, width), from features u of that shape and filters (electrons, electrons, width).

    Where w_ij depends on r_i - r_j alone, no single message's 3N tangents are formed.
    """
    if not (isinstance(filters, Jet) and isinstance(features, Jet) and filters.support.rank == 2):
        return linear.sum(filters * features, 1)
    if arithmetic.current().fused and features.dtype == jnp.float32:
        from nnvmc.kernels.messages import MOST_ELECTRONS

        n, width = features.support.n_electrons, features.shape[-1]
        if (filters.shape, features.shape) == ((n, n, width), (n, width)) and n <= MOST_ELECTRONS:
            return fusion.fused(_kernel, _twin, filters, features)
        fusion.note_fallback(
            "messages", f"the kernel takes all of up to {MOST_ELECTRONS} electrons"
        )
    return _twin(filters, features)


def _kernel(filters: Jet, features: Jet) -> Value:
    from nnvmc.kernels import messages
    from nnvmc.kernels.call import call

    arrays = call(messages.launch, (), tuple(map(fusion.narrow_parts, (filters, features))))
    return fusion.assemble(arrays, Support(len(features.value)))


def _twin(filters: Jet, features: Jet) -> Jet:
    w, u = (_computed_once(x).widened() for x in (filters, features))
    n = len(u.value)
    pulls = w.tangents * u.value  # (3, i, j, width), along r_i - r_j
    is_own = np.eye(n, dtype=bool)[:, None, :, None]
    tangents = jnp.where(is_own, pulls.sum(2), 0) - jnp.moveaxis(pulls, 2, 0)
    if u.support.rank:
        tangents += jnp.moveaxis(w.value * u.tangents[:, None], 2, 0)
        along_pair = -u.tangents[:, None]
    else:
        slopes = u.tangents.reshape(n, 3, *u.shape)
        tangents += _filtered(w.value, slopes)
        by_axis = slopes.swapaxes(0, 1)
        along_pair = by_axis - by_axis[:, np.arange(n), np.arange(n)][:, None]
    x, y, z = w.tangents * along_pair
    laplacian = jnp.sum(w.laplacian * u.value + w.value * u.laplacian + 2 * (x + y + z), 1)
    total = Jet(
        jnp.sum(w.value * u.value, 1), tangents.reshape(-1, *u.shape), laplacian, Support(n)
    )
    return _computed_once(total.narrowed())


def _filtered(filters: Array, slopes: Array) -> Array:
    """sum_j filters[i, j] * slopes[..., j], in the form that XLA runs fastest on this device."""
    if jax.default_backend() == "cpu":
        return jnp.einsum("ijf,eajf->eaif", filters, slopes)
    terms = [filters[:, j] * slopes[:, :, None, j] for j in range(len(filters))]
    return sum(terms[1:], terms[0])


def _computed_once(x: Jet) -> Jet:
    """XLA would fuse what makes `x` into each of its many uses, at twice the time."""
    value, tangents, laplacian = jax.lax.optimization_barrier(fusion.parts(x))
    return Jet(value, tangents, laplacian, x.support)
