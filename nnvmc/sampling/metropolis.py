"""Random-walk Metropolis."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from nnvmc.sampling.chain import GaussianChain, Probe
from nnvmc.types import Fraction, LogAbs, System

_CORE_RADIUS = 1.5  # bohr, times 1 / Z: the mean radius of a 1s orbital
_WIDEST = 4.0


@dataclasses.dataclass(frozen=True)
class Metropolis(GaussianChain):
    """Gaussian moves: one evaluation of psi for each.

    With `scaled`, electron i moves by step_size * min_I (r_iI + 1.5 / Z_I), which is about the
    size of its shell. One width for all would have to suit the innermost.
    """

    target_acceptance: Fraction = 0.3
    scaled: bool = True

    def probe(self, log_abs: LogAbs, system: System, r: Array, step_size: Array) -> Probe:
        if not self.scaled:
            return Probe(log_abs(r))
        distances = jnp.linalg.norm(r[:, None] - system.coords, axis=-1)
        sizes = distances + _CORE_RADIUS / system.charges  # infinite for a padded nucleus
        return Probe(log_abs(r), widths=jnp.minimum(sizes.min(1, keepdims=True), _WIDEST))
