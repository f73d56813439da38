"""Measuring a wave function: unclipped local energies, and an error bar that can be trusted."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnvmc.engine.list_growth import growing_stepper
from nnvmc.engine.problem import Problem
from nnvmc.estimates import diagnostics
from nnvmc.estimates.tally import Tally
from nnvmc.observables.observer import Observations
from nnvmc.observables.step import Observer
from nnvmc.report.result import format_energy
from nnvmc.run.burn_in import at_step
from nnvmc.run.stage import advance
from nnvmc.runtime import cluster, parallel
from nnvmc.storage.unfinished_evaluation import find_unfinished, fingerprint, write_unfinished
from nnvmc.storage.workdir import Workdir
from nnvmc.types import State, Walkers


class Measured(NamedTuple):
    tally: Tally
    observations: Observations | None
    warnings: list[str]
    checkpoint: Path  # of the evaluation, to be deleted once the result is written


def measure(problem: Problem, state: State, n_steps: int, workdir: Workdir) -> Measured:
    """Sample `n_steps` from equilibrated walkers, or finish doing so."""
    state = at_step(state, 0)._replace(opt_state=None)
    monitor = _EvaluationMonitor(problem, state)
    state = monitor.resumed(workdir, state, n_steps)
    stepper = growing_stepper(problem, _step_of, state)
    state = advance(stepper, state, n_steps, problem.settings.checkpoint.every, monitor)

    tally, sizes = monitor.tally, (monitor.first_sizes, _cloud_sizes(problem, state))
    warnings = [*diagnostics.check_series(tally), *diagnostics.check_equilibrium(tally, *sizes)]
    if monitor.observations:
        warnings += monitor.observations.check(tally.estimate().samples)
    return Measured(tally, monitor.observations, warnings, monitor.path)


def _step_of(problem: Problem) -> Callable:
    vmc, names = problem.exact_vmc, problem.observables
    return Observer(vmc, names).step if names else vmc.evaluate_step


class _EvaluationMonitor:
    stage = "evaluate"
    has_failed = False

    def __init__(self, problem: Problem, state: State) -> None:
        self.tally = Tally(len(state.walkers.r))
        self.first_sizes = _cloud_sizes(problem, state)
        config, molecule = problem.settings.config, problem.molecule.identity()
        settings = [molecule, *(config[key] for key in ("ansatz", "sampler", "precision"))]
        settings += [problem.padded_to] if problem.padded_to else []
        names, self._problem = problem.observables, problem
        settings += [names] if names else []
        self.observations = Observations(problem.molecule, names) if names else None
        self._subject = fingerprint(settings, (state.key, state.params))

    def resumed(self, workdir: Workdir, state: State, n_steps: int) -> State:
        """`state`, or where an earlier attempt at this evaluation was saved."""
        found = cluster.from_leader(lambda: find_unfinished(workdir, self._subject, n_steps))
        self.path, stored = Path(found["path"]), found["arrays"]
        if stored is None:
            return state
        self.tally = Tally.from_arrays({k.removeprefix("tally/"): x for k, x in stored.items()})
        self.first_sizes = stored["first_sizes"]
        if self.observations:
            self.observations.restore({k.removeprefix("observed/"): x for k, x in stored.items()})
        walkers = Walkers(stored["walkers/r"], stored["walkers/step_size"])
        state = state._replace(walkers=parallel.put(walkers, parallel.state_sharding().walkers))
        return at_step(state, len(self.tally.step_means))

    def record(self, first_step: int, outputs: list[Any]) -> None:
        for output in outputs:
            self.tally.add(output["energy"] if self.observations else output)
            if self.observations:
                self.observations.add(output | {"r": self._problem.unpadded(output["r"])})

    def describe(self) -> str:
        estimate = self.tally.estimate()
        return format_energy(estimate.energy, estimate.error)

    def save(self, step: int, state: State, is_last: bool) -> None:
        walkers = parallel.whole(state.walkers)
        if cluster.is_leader():
            arrays = {"tally": self.tally.arrays(), "first_sizes": self.first_sizes}
            arrays["observed"] = self.observations and self.observations.arrays()
            write_unfinished(self.path, self._subject, step, arrays | {"walkers": walkers})


def _cloud_sizes(problem: Problem, state: State) -> np.ndarray:
    r = problem.unpadded(np.array(parallel.whole(state.walkers.r)))
    return diagnostics.cloud_sizes(problem.molecule, r)
