"""Bringing walkers to |psi|^2."""

import numpy as np

from nnvmc.engine.list_growth import growing_stepper
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import at_step
from nnvmc.run.stage import Stage
from nnvmc.types import State

_FEWEST_STEPS_FOR_COPIES = 100  # copies of one stored walker must drift apart
_COLD_START_FACTOR = 5  # walkers that start on the atoms have much farther to go


class _BurnIn(Stage[State, np.ndarray]):
    name = "burn-in"

    def record(self, outputs: list[np.ndarray]) -> None:
        self._acceptance = outputs[-1]

    def describe(self) -> str:
        return f"acceptance {self._acceptance:.2f}"


def burn_in(problem: Problem, state: State, n_steps: int) -> State:
    """Equilibrate the walkers and tune the step size. `state` is at step 0, before and after."""
    if not n_steps:
        return state
    loop = growing_stepper(problem, lambda problem: problem.vmc.burn_in_step, state)
    return at_step(_BurnIn(loop.run, 0, n_steps, None).advance(state), 0)


def steps_for_trained(problem: Problem, cold: bool) -> int:
    """The burn-in under trained parameters, for stored walkers or for `cold` new ones."""
    n_steps = max(problem.settings.sampler.burn_in, _FEWEST_STEPS_FOR_COPIES)
    return _COLD_START_FACTOR * n_steps if cold else n_steps
