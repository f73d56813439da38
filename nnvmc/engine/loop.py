"""The host's side of every stage: keep the device busy, and read its results later."""

import abc
import collections
import copy
import functools
import time
from collections.abc import Callable
from typing import Any

import jax

from nnvmc.engine.compiling import Program
from nnvmc.runtime import cluster, parallel
from nnvmc.types import State

# Results are read in groups that span about this long, while the next group is already queued.
_SECONDS_BETWEEN_READS = 0.25
_LONGEST_GROUP = 64
# With the longer groups, several CPU devices deadlock in a collective.
_LONGEST_GROUP_ON_CPU = 8


Step = Callable[..., tuple[State, Any]]
"""`step(state, *constants) -> (state, output)`."""


class Loop(abc.ABC):
    """A step, to be run many times."""

    _group = 1

    @abc.abstractmethod
    def __call__(self, state: State) -> tuple[State, jax.Array]:
        """Queue one step, which uses `state` up; the next state and the step's output."""

    def park(self, state: State) -> State:
        """`state` as the first step takes it, with the optimiser's part where that rests."""
        return state

    def run(
        self,
        state: State,
        n_steps: int,
        consume: Callable[[list[Any]], None],
        should_stop: Callable[[], bool] = bool,
    ) -> State:
        """Take `n_steps`, or fewer on request. `consume` gets every output, in order, in NumPy."""
        pending: collections.deque = collections.deque()
        last_read = time.monotonic()
        longest = _LONGEST_GROUP_ON_CPU if jax.default_backend() == "cpu" else _LONGEST_GROUP
        for _ in range(n_steps):
            state, output = self(state)
            pending.append(jax.copy_to_host_async(output))
            if len(pending) >= 2 * self._group:
                consume(jax.device_get([pending.popleft() for _ in range(self._group)]))
                elapsed, last_read = time.monotonic() - last_read, time.monotonic()
                fitting = int(self._group * _SECONDS_BETWEEN_READS / max(elapsed, 1e-6))
                # All processes must ask at the same steps whether to stop.
                self._group = cluster.largest(max(1, min(fitting, 2 * self._group, longest)))
                if should_stop():
                    break
        if pending:
            consume(jax.device_get(list(pending)))
        return state


class Stepper(Loop):
    """One step, which compiles in the background."""

    def __init__(self, step: Step, state: State, *constants: object):
        shapes = jax.tree.map(_shape_of, (state, *constants))  # the arrays may be used up meanwhile
        self._program = Program(functools.partial(parallel.jit_step(step).lower, *shapes))
        self._constants = constants

    def on(self, *constants: object) -> "Stepper":
        """The same program, on other constants of the same shapes."""
        twin = copy.copy(self)
        twin._constants = constants
        return twin

    def ready(self) -> "Stepper":
        """Once it is compiled, so that no step's time includes that."""
        _ = self._program.compiled
        return self

    def __call__(self, state: State) -> tuple[State, jax.Array]:
        return self._program.compiled(state, *self._constants)


def _shape_of(x: Any) -> Any:
    if not isinstance(x, jax.Array):
        return x
    return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding, weak_type=x.weak_type)
