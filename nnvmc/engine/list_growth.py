"""The host's part in neighbour lists: it enlarges them when the walkers fill them up.

A list's size is compiled into a step. Whatever overflows it takes all pairs, which is slower
but just as exact, so the host need only look now and then.
"""

import dataclasses
import logging
from collections.abc import Callable

import jax
import numpy as np

from nnvmc.engine.loop import Loop, Step
from nnvmc.engine.problem import Problem
from nnvmc.engine.programs import stepper
from nnvmc.ops.neighbours import slots_for
from nnvmc.runtime import parallel
from nnvmc.types import State

_log = logging.getLogger(__name__)

_STEPS_BETWEEN_LOOKS = 25


def with_growing_lists(problem: Problem, build: Callable[[Problem], Loop]) -> Loop:
    """`build(problem)`, which is built again whenever the lists have to grow."""
    return _Growing(problem, build) if any(problem.vmc.list_slots) else build(problem)


def growing_stepper(problem: Problem, step_of: Callable[[Problem], Step], state: State) -> Loop:
    """A loop over `step_of(problem)(state, system)`."""
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), state
    )
    return with_growing_lists(problem, lambda x: stepper(x, step_of(x), shapes))


class _Growing(Loop):
    def __init__(self, problem: Problem, build: Callable[[Problem], Loop]) -> None:
        self._problem, self._loop, self._build, self._steps = problem, build(problem), build, 0
        longest = jax.vmap(problem.settings.ansatz.longest_lists, (None, 0))
        self._longest = jax.jit(longest, out_shardings=parallel.replicated())

    def park(self, state: State) -> State:
        return self._loop.park(state)

    def __call__(self, state: State) -> tuple[State, jax.Array]:
        if self._steps % _STEPS_BETWEEN_LOOKS == 0:
            state = self._look(state)
        self._steps += 1
        return self._loop(state)

    def _look(self, state: State) -> State:
        problem, old = self._problem, self._problem.vmc.list_slots
        system, full = problem.system, problem.settings.ansatz.full_lists(problem.system)
        each = (self._longest(system, x) for x in jax.tree.leaves(state.walkers) if x.ndim)
        needed = problem.lists_needed(np.concatenate(jax.device_get(list(each))))
        # A full list will soon overflow, if a proposed move has not already made it.
        pairs = zip(old, needed, slots_for(full, needed), strict=True)
        new = tuple(enough if slots and n >= slots else slots for slots, n, enough in pairs)
        if new != old:
            _log.info(
                "The neighbour lists are full. Compiling again, with %s and %s slots.",
                *(slots or "all" for slots in new),
            )
            self._problem = dataclasses.replace(problem, list_slots=new)
            self._loop = self._build(self._problem)
            state = self.park(state)
        return state
