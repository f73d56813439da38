"""The stage that measures overlaps and transition dipoles between the states of a `Ladder`."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.engine.ladder import pooled_psi, stacked
from nnvmc.engine.list_growth import growing_stepper
from nnvmc.engine.loop import Loop
from nnvmc.engine.problem import Problem
from nnvmc.estimates.means import Means
from nnvmc.estimates.overlaps import Transitions
from nnvmc.run.stage import Stage
from nnvmc.runtime import parallel
from nnvmc.types import Psi, State
from nnvmc.vmc import overlap_penalty

_GROUPS = 64  # of walkers, whose sums go to the host


class _Moves(Loop):
    """Its state is a list of each member's."""

    def __init__(self, members: Sequence[Problem], states: Sequence[State]) -> None:
        self._loops = [
            growing_stepper(member, lambda x: x.exact_vmc.evaluation_move, state)
            for member, state in zip(members, states, strict=True)
        ]
        self._psi, self._log_norms = pooled_psi(members, is_exact=True), None
        self._sums = jax.jit(_sums, out_shardings=parallel.replicated())

    def __call__(self, states: Any) -> tuple[Any, Array]:
        states = [loop(state)[0] for loop, state in zip(self._loops, states, strict=True)]
        pool = [state.walkers.r for state in states]
        sums, self._log_norms = self._sums(self._psi(states), pool, self._log_norms)
        return states, sums


class _Pooling(Stage[Any, np.ndarray]):
    name = "overlaps"
    means: Means

    def record(self, outputs: list[np.ndarray]) -> None:
        for output in outputs:
            self.means.add(output)

    def describe(self) -> str:
        return "with the transition dipoles"


def measure_transitions(
    members: Sequence[Problem], states: Sequence[State], n_steps: int
) -> dict[str, Any]:
    """The fields of `Transitions`, and their `size` in samples. It uses `states` up."""
    size = n_steps * len(states[0].walkers.r)
    stage = _Pooling(_Moves(members, states).run, 0, n_steps, None)
    stage.means = Means()
    stage.advance(states)
    fields = Transitions.of(stage.means)._asdict()
    return {k: x.tolist() for k, x in fields.items()} | {"size": size}


def _sums(each: list[Psi], pool: list[Array], log_norms: Array | None) -> tuple[Array, Array]:
    """(groups, k, i, j, 4). Any norms will do, if they stay the same."""
    psi, dipoles = stacked(each), parallel.gathered(-jnp.stack(pool).sum(2))
    log_norms = overlap_penalty.log_norms(psi) if log_norms is None else log_norms
    factors = jnp.pad(dipoles, [(0, 0), (0, 0), (1, 0)], constant_values=1)
    terms = overlap_penalty.products(psi, log_norms)[..., None] * factors[:, :, None, None]
    groups = math.gcd(terms.shape[1], _GROUPS)
    return terms.reshape(len(terms), groups, -1, *terms.shape[2:]).mean(2).swapaxes(0, 1), log_norms
