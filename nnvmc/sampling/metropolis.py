"""Random-walk Metropolis."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops.geometry import nearest
from nnvmc.ops.low_rank import Updates
from nnvmc.runtime import parallel
from nnvmc.sampling.chain import GaussianChain, Probe, log_abs_of
from nnvmc.sampling.sweep import Draws, swept
from nnvmc.types import BoundPsi, Fraction, LogAbs, System, Walkers

_CORE_RADIUS = 1.5  # bohr, times 1 / Z: the mean radius of a 1s orbital
_WIDEST = 4.0


@dataclasses.dataclass(frozen=True)
class Metropolis(GaussianChain):
    """Gaussian moves: one evaluation of psi for each.

    With `scaled`, electron i moves by step_size * min_I (r_iI + 1.5 / Z_I), which is about the
    size of its shell. One width for all would have to suit the innermost. Where psi has low-rank
    updates, a move is one electron's.
    """

    target_acceptance: Fraction = 0.3
    scaled: bool = True

    def probe(self, log_abs: LogAbs, system: System, r: Array, step_size: Array) -> Probe:
        return Probe(log_abs(r), widths=_sizes(system, r) if self.scaled else None)

    def move_psi(
        self, key: Array, psi: BoundPsi, system: System, walkers: Walkers
    ) -> tuple[Walkers, Array]:
        if not isinstance(psi, Updates):
            return super().move_psi(key, psi, system, walkers)
        jump_key, key = jax.random.split(key)
        jumps = self.jumps and len(system.coords) > 1
        if jumps:  # no one-electron move exchanges two spins
            walkers, _ = self._move(jump_key, log_abs_of(psi), system, walkers, 0)
        r, step_size = walkers
        draws = Draws.of(key, system, r, jumps, self.moves or system.n_electrons)
        spread = parallel.on_each_device(self._sweep, len(r), (None, None, None, 0, 2), (0, 2))
        r, accepted = spread(psi, system, step_size, r, draws)
        return Walkers(r, step_size), jnp.mean(accepted[int(jumps) :], dtype=r.dtype)

    def widths(self, system: System, step_size: Array | float, r: Array) -> Array:
        return step_size * (_sizes(system, r) if self.scaled else jnp.ones_like(r[:, :1]))

    def _sweep(
        self, psi: Updates, system: System, step_size: Array, r: Array, draws: Draws
    ) -> tuple[Array, Array]:
        one = functools.partial(
            swept, psi, system, functools.partial(self.widths, system, step_size)
        )
        cache, accepted = jax.vmap(one, (0, 2), (0, 2))(r, draws)
        return cache.r, accepted


def _sizes(system: System, r: Array) -> Array:
    distances = jnp.linalg.norm(nearest(system, r), axis=-1)
    sizes = distances + _CORE_RADIUS / system.charges  # infinite for a padded nucleus
    return sizes.min(1, keepdims=True, initial=_WIDEST)
