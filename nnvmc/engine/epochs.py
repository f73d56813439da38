"""The loop that takes the batches in turn."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from nnvmc.engine import memory
from nnvmc.engine.loop import Loop
from nnvmc.engine.offload import compile_training
from nnvmc.engine.packed import Plan
from nnvmc.runtime import parallel
from nnvmc.types import Params, State, Walkers


class EpochLoop(Loop):
    """One program for each shape. The state's `walkers` are a tuple, with one for each batch."""

    def __init__(self, plan: Plan, folder: Path | None = None) -> None:
        self._plan, self._steps_done = plan, 0
        problems = [plan.batch_problem(batch) for batch in plan.batches]
        self.loops = [compile_training(problem, folder) for problem in problems]
        pairs = zip(problems, self.loops, strict=True)
        memory.check_fits(*max(pairs, key=lambda pair: memory.footprint(*pair).temporary_bytes))

    def park(self, state: State) -> State:
        """As a `TrainingLoop`'s. The next call goes on from this state's step."""
        self._steps_done = int(state.step)
        return self.loops[0].park(state)

    def __call__(self, state: Any) -> tuple[State, jax.Array]:
        turn, walkers = self._plan.batch_at(self._steps_done), list(state.walkers)
        self._steps_done += 1
        state, metrics = self.loops[turn](state._replace(walkers=walkers[turn]))
        walkers[turn] = state.walkers
        return state._replace(walkers=tuple(walkers)), metrics


def joint_state(plan: Plan, key: Any, params: Params, walkers: list[Walkers], step: int) -> State:
    """On the devices and with a fresh optimiser, from each molecule's walkers on the host."""
    stacked: Any = plan.stack(walkers)
    counter, key, params = parallel.put((np.asarray(step, np.int32), key, params))
    # The optimiser's arrays are the same for every shape, so any batch can make them.
    first = State(counter, key, params, stacked[0], None)
    return plan.batch_problem(plan.batches[0]).with_fresh_optimizer(first)._replace(walkers=stacked)
