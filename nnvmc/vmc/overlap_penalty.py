"""The objective of excited states: state j minimises E_j + sum over i < j of alpha_ij S_ij^2.

The minimum is exact if each alpha exceeds its gap (Pathak et al., J. Chem. Phys. 154, 034101
(2021)). The overlaps S are those of `estimates.overlaps`. Arrays of all states at all walkers are
(states, the walkers' states, walkers).
"""

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops.elimination import slogdet_and_inverse
from nnvmc.runtime.labels import Phase
from nnvmc.types import Psi

_PASSES = 3  # the first makes do with a poor guess of the norms
# Its mean square is 1. A limit round the median would clip most of the force.
_LARGEST_RATIO = 10.0
_MARGIN = 8.0  # of alpha over the gap, as Szabó et al. scale it (arXiv:2405.17089)
_LEAST_GAP, _LARGEST_GAP = 0.1, 5.0  # Ha. A state that collapses has no gap left.
_LEAST_SHARE = 1e-6  # of one state at another's walkers, which keeps the equations regular


def log_norms(psi: Psi) -> Array:
    """ln of each state's integral of |psi|^2, up to a constant."""
    sizes = _finite(psi).log_abs
    logs = 2 * jnp.median(jnp.einsum("kkb->kb", sizes), 1)
    for _ in range(_PASSES):
        shares = jax.nn.softmax(2 * sizes - logs[:, None, None], 0).mean(2) + _LEAST_SHARE
        equations = jnp.eye(len(logs), dtype=logs.dtype) - shares / shares.sum(0) + 1
        logs += jnp.log(jnp.maximum(slogdet_and_inverse(equations)[2].sum(1), _LEAST_SHARE))
    return logs


def products(psi: Psi, log_norms: Array) -> Array:
    """w_ij, as (the walkers' states, walkers, i, j)."""
    signs, sizes = _finite(psi)
    roots = signs * jnp.exp(jax.nn.log_softmax(2 * sizes - log_norms[:, None, None], 0) / 2)
    return jnp.einsum("ikb,jkb->kbij", roots, roots)


@Phase.GRADIENT.scope()
def overlap_losses(psi: Psi, losses: Array) -> Array:
    """sum_i alpha_ij S_ij psi_i / psi_j at each state's own walkers, (states, walkers), in Ha.

    Added to the local energies, it gives the penalty's gradient. `losses` are those energies.
    """
    logs = log_norms(psi)
    overlaps = products(psi, logs).mean(1).sum(0)
    signs, sizes = _finite(psi)
    sizes -= logs[:, None, None] / 2
    own_signs, own_sizes = (jnp.einsum("kkb->kb", x) for x in (signs, sizes))
    ratios = signs * own_signs * jnp.minimum(jnp.exp(sizes - own_sizes), _LARGEST_RATIO)

    energies = jnp.nanmedian(losses, 1)
    spreads = jnp.nanmean(jnp.abs(losses - energies[:, None]), 1)
    gaps = jnp.fmax(jnp.abs(energies[:, None] - energies), spreads[:, None])
    alpha = _MARGIN * jnp.fmin(jnp.fmax(gaps, _LEAST_GAP), _LARGEST_GAP)
    return jnp.sum(jnp.triu(alpha * overlaps, 1)[..., None] * ratios, 0)


def _finite(psi: Psi) -> Psi:
    """With a tiny value where psi has underflowed or is not a number."""
    is_finite = jnp.isfinite(psi.log_abs)
    least = jnp.min(psi.log_abs, (1, 2), where=is_finite, initial=jnp.inf, keepdims=True)
    return Psi(jnp.where(is_finite, psi.sign, 0), jnp.where(is_finite, psi.log_abs, least - 20))
