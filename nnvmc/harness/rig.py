"""The training step on a stopwatch."""

import dataclasses
import itertools
import time
from collections.abc import Iterator
from typing import Self

import jax

from nnvmc.engine import memory
from nnvmc.engine.checks import check_step
from nnvmc.engine.offload import TrainingLoop, compile_training
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import with_fresh_optimizer
from nnvmc.errors import RunError
from nnvmc.types import State
from nnvmc.vmc.step import Metrics

_WARM_UP_STEPS = 3


@dataclasses.dataclass
class Rig:
    """The very loop that trains, with a state to run it on. Use it inside `problem.activated`."""

    problem: Problem
    loop: TrainingLoop
    compile_s: float  # tracing included
    footprint: memory.Footprint
    state: State = dataclasses.field(init=False, repr=False)  # from `start` on

    @classmethod
    def compile(cls, problem: Problem) -> Self:
        check_step(problem)
        jax.block_until_ready(problem.system)  # starts the back end, which is no part of compiling
        before = time.perf_counter()
        loop = compile_training(problem)
        _ = loop.programs
        compile_s = time.perf_counter() - before
        memory.check_fits(problem, loop)
        return cls(problem, loop, compile_s, memory.footprint(problem, loop))

    def start(self, state: State) -> None:
        """Go on from `state`, with a fresh optimiser."""
        vars(self).pop("state", None)  # the device may have no room for two
        self.state = self.loop.park(with_fresh_optimizer(self.problem, state))

    def step(self) -> Metrics:
        """One step, awaited."""
        return Metrics(*jax.device_get(self._queue()).tolist())

    def awaited_ms(self, n_steps: int) -> list[float]:
        """The times of warm steps, each awaited before the next is queued."""
        return _intervals_ms((self._queue() for _ in range(_WARM_UP_STEPS + n_steps)), n_steps)

    def queued_ms(self, n_steps: int) -> list[float]:
        """The times of warm steps as in training, with the next always queued already."""

        def outputs() -> Iterator[jax.Array]:
            running = self._queue()
            for _ in range(_WARM_UP_STEPS + n_steps):
                previous, running = running, self._queue()
                yield previous
            running.block_until_ready()

        return _intervals_ms(outputs(), n_steps)

    def _queue(self) -> jax.Array:
        self.state, metrics = self.loop(self.state)
        return metrics


def check_mostly_finite(steps: list[Metrics]) -> None:
    if sum(step.skipped for step in steps) > len(steps) / 2:
        raise RunError("Most updates were not finite, so the time would mean nothing.")


def _intervals_ms(outputs: Iterator[jax.Array], n_steps: int) -> list[float]:
    # All outputs of a step become ready together.
    arrivals = [(output.block_until_ready(), time.perf_counter()) for output in outputs]
    done, clock = zip(*arrivals[-n_steps - 1 :], strict=True)
    check_mostly_finite([Metrics(*output) for output in jax.device_get(done[1:])])
    return [1e3 * (after - before) for before, after in itertools.pairwise(clock)]
