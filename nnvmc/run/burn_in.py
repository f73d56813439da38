"""Bringing walkers to |psi|^2."""

import contextlib
from typing import Any

import numpy as np

from nnvmc.engine.list_growth import growing_stepper
from nnvmc.engine.problem import Problem
from nnvmc.report.progress import Progress
from nnvmc.runtime import parallel
from nnvmc.types import State

_FEWEST_STEPS_FOR_COPIES = 100  # copies of one stored walker must drift apart
_COLD_START_FACTOR = 5  # walkers that start on the atoms have much farther to go


def burn_in(problem: Problem, state: State, n_steps: int) -> State:
    """Equilibrate the walkers and tune the step size. The step counter restarts at zero."""
    if n_steps:
        opt_state, state = state.opt_state, at_step(state, 0)._replace(opt_state=None)
        stepper = growing_stepper(problem, lambda p: p.vmc.burn_in_step, state)
        seen: list[float] = []
        progress = Progress("burn-in", 0, n_steps, lambda: f"acceptance {seen[-1]:.2f}")

        def consume(acceptances: list[Any]) -> None:
            seen.extend(acceptances)
            progress.update(len(seen))

        with contextlib.closing(progress):
            state = stepper.run(state, n_steps, consume)._replace(opt_state=opt_state)
    return at_step(state, 0)


def steps_for_trained(problem: Problem, cold: bool) -> int:
    """The burn-in under trained parameters, for stored walkers or for `cold` new ones."""
    n_steps = max(problem.settings.sampler.burn_in, _FEWEST_STEPS_FOR_COPIES)
    return _COLD_START_FACTOR * n_steps if cold else n_steps


def at_step(state: State, step: int) -> State:
    return state._replace(step=parallel.put(np.asarray(step, np.int32)))
