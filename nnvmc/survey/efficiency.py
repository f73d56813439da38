"""The error bar that a way of computing reaches in a fixed time. Each function has a process."""

import dataclasses
import sys
import time

import numpy as np

from nnvmc.config.schema import Config, resolve
from nnvmc.engine.programs import stepper
from nnvmc.engine.states import sampling_shapes
from nnvmc.estimates.tally import Tally
from nnvmc.harness import isolation
from nnvmc.run.stored import equilibrated_state, open_run
from nnvmc.train import train

_WARM_UP_STEPS = 2


def prepare(config: Config) -> None:
    """Train the wave function, or find it finished."""
    train(config)


def error_in_fixed_time(
    config: Config, trained: str, seconds: float, turn: str | None
) -> dict[str, float]:
    """Sample and measure the wave function in `trained` for `seconds`, in the way of `config`.

    An estimator keeps its noise here, unlike in a run's own evaluation.
    """
    problem, checkpoint = open_run(trained, allow_import=True)
    problem = dataclasses.replace(problem, settings=resolve(config))
    n_walkers, seed = problem.settings.sampler.walkers, problem.settings.run.seed
    with problem.activated():
        shapes = sampling_shapes(problem)
        loop = stepper(problem, problem.vmc.evaluate_step, shapes)
        stepper(problem, problem.vmc.burn_in_step, shapes)  # so that no turn is spent compiling
        isolation.take_turn(turn)
        state = equilibrated_state(problem, checkpoint, n_walkers, seed)
        state, tally = loop.run(state, _WARM_UP_STEPS, list.clear), Tally(n_walkers)

        def consume(outputs: list[np.ndarray]) -> None:
            for energies in outputs:
                tally.add(energies)

        start = time.perf_counter()
        loop.run(state, sys.maxsize, consume, lambda: time.perf_counter() - start > seconds)
        elapsed = time.perf_counter() - start
    estimate = tally.estimate()
    return dataclasses.asdict(estimate) | {
        "error": estimate.error * (elapsed / seconds) ** 0.5,  # the queued steps ran over
        "seconds": seconds,
        "step_ms": 1e3 * elapsed / len(tally.step_means),
    }
