"""The Metropolis-Hastings loop that the samplers share."""

import abc
import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from nnvmc.runtime import parallel
from nnvmc.types import Bound, Count, Fraction, LogAbs, Natural, Positive, System, Walkers

# How strongly the step size follows the acceptance: settles in tens of steps, jitters by under 1%.
_ADAPTATION_GAIN = 0.5


@dataclasses.dataclass(frozen=True)
class GaussianChain(abc.ABC):
    """All-electron moves r' = r + drift(r) + step_size * noise. A subclass gives the drift."""

    walkers: Count = 1024
    moves: Annotated[Count, Bound("at most a million", lambda x: x <= 10**6)] = 10
    burn_in: Natural = 100
    step_size: Positive = 0.1
    target_acceptance: Fraction = 0.5

    @abc.abstractmethod
    def probe(
        self, log_abs: LogAbs, system: System, r: Array, step_size: Array
    ) -> tuple[Array, Array | None]:
        """ln|psi| at one walker, and its drift (electrons, 3) or None for no drift."""

    def adapt(self, walkers: Walkers, acceptance: Array) -> Walkers:
        factor = jnp.exp(_ADAPTATION_GAIN * (acceptance - self.target_acceptance))
        return walkers._replace(step_size=walkers.step_size * factor)

    def move(
        self, key: Array, log_abs: LogAbs, system: System, walkers: Walkers
    ) -> tuple[Walkers, Array]:
        r, step_size = walkers
        noise_key, accept_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, (self.moves, *r.shape), r.dtype)
        if system.present is not None:
            noise *= system.present[:, None]
        thresholds = jnp.log(jax.random.uniform(accept_key, (self.moves, len(r)), r.dtype))

        # ln|psi| is stale after an update. A null move from ln|psi| = -inf refreshes it inside
        # the loop, so that the network is compiled once and not twice.
        null_move = [(1, 0)] + [(0, 0)] * r.ndim
        draws = jnp.pad(noise, null_move), jnp.pad(thresholds, null_move[:2])
        target = log_abs if isinstance(log_abs, Partial) else Partial(log_abs)
        spread = parallel.on_each_device(self._run, len(r), (None, None, None, 0, 1), (0, 1))
        r, accepted = spread(target, system, step_size, r, draws)
        return Walkers(r, step_size), jnp.mean(accepted[1:], dtype=r.dtype)

    def _run(
        self,
        log_abs: LogAbs,
        system: System,
        step_size: Array,
        r: Array,
        draws: tuple[Array, Array],
    ) -> tuple[Array, Array]:
        """The walkers after one move for each draw, and which were accepted, (draws, walkers)."""

        def probe(r: Array) -> tuple[Array, Array | None]:
            return self.probe(log_abs, system, r, step_size)

        def one_move(
            current: tuple[Array, Array, Array | None], draws: tuple[Array, Array]
        ) -> tuple[tuple[Array, Array, Array | None], Array]:
            (r, log_old, drift), (noise, threshold) = current, draws
            proposal = r + step_size * noise if drift is None else r + drift + step_size * noise
            log_new, drift_back = probe(proposal)
            log_ratio = 2 * (log_new - log_old)
            if drift_back is not None:
                noise_back = (r - proposal - drift_back) / step_size
                log_ratio += jnp.sum(noise**2 - noise_back**2) / 2
            accept = threshold < log_ratio
            proposed = (proposal, log_new, drift_back)
            return jax.tree.map(lambda a, b: jnp.where(accept, a, b), proposed, current), accept

        no_drift = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(probe), r)[1])
        start = (r, jnp.full(len(r), -jnp.inf, r.dtype), no_drift)
        (r, _, _), accepted = jax.lax.scan(jax.vmap(one_move), start, draws)
        return r, accepted
