"""The energy as a training objective."""

import jax.numpy as jnp
from jax import Array

from nnvmc.runtime.labels import Phase


@Phase.GRADIENT.scope()
def gradient_weights(
    energies: Array, clip: float, shares: Array | None = None, least: float = 0.0
) -> Array:
    """Weights w (walkers,) for which sum_b w_b grad ln|psi_b| is half the energy gradient.

    w = (E - <E>) / walkers, where E is the local energy clipped to `clip` mean absolute
    deviations around its median, or `least` hartree if that is more: its heavy tails would
    otherwise dominate the step. In a batch (walkers, molecules), each molecule has its own
    statistics and counts with its share.
    """
    deviations = energies - jnp.median(energies, 0)
    limit = jnp.maximum(clip * jnp.mean(jnp.abs(deviations), 0), least)
    clipped = jnp.clip(deviations, -limit, limit)
    weights = (clipped - jnp.mean(clipped, 0)) / len(energies)
    return weights if shares is None else shares * weights


@Phase.GRADIENT.scope()
def spreads(weights: Array) -> Array:
    """Each walker's weight in a penalty, which is in units of the clipped energies' spread."""
    return jnp.broadcast_to(jnp.std(weights, 0, ddof=1), weights.shape)
