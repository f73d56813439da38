"""The energy as a training objective."""

import jax.numpy as jnp
from jax import Array

from nnvmc.stages import Phase


@Phase.GRADIENT.scope()
def gradient_weights(energies: Array, clip: float) -> Array:
    """Weights w (walkers,) for which sum_b w_b grad ln|psi_b| is half the energy gradient.

    w = (E - <E>) / walkers, where E is the local energy clipped to `clip` mean absolute
    deviations around its median: its heavy tails would otherwise dominate the step.
    """
    deviations = energies - jnp.median(energies)
    limit = clip * jnp.mean(jnp.abs(deviations))
    clipped = jnp.clip(deviations, -limit, limit)
    return (clipped - jnp.mean(clipped)) / energies.size
