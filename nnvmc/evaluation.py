"""Measuring a wave function: unclipped local energies, and an error bar that can be trusted."""

import dataclasses
import logging
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnvmc import cluster, diagnostics, parallel
from nnvmc.build import Problem
from nnvmc.burn_in import at_step
from nnvmc.checkpointing import advance
from nnvmc.list_growth import growing_stepper
from nnvmc.monitors import RECENT_STEPS
from nnvmc.observables.observations import Observations
from nnvmc.observables.step import Observer
from nnvmc.reblocking import reblock
from nnvmc.report.plots import save_energy_plot
from nnvmc.report.result import Result, format_energy, package_versions
from nnvmc.storage.archive import write_archive
from nnvmc.storage.history import read_history
from nnvmc.storage.unfinished_evaluation import fingerprint, read_unfinished, write_unfinished
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.builtin import display_name, recognise
from nnvmc.tally import Estimate, Tally
from nnvmc.types import State, Walkers

_log = logging.getLogger(__name__)


class Measured(NamedTuple):
    estimate: Estimate
    observations: Observations | None


def measure(problem: Problem, state: State, n_steps: int, workdir: Workdir) -> Measured:
    """Sample `n_steps` from equilibrated walkers, or finish doing so, and keep the series."""
    state = at_step(state, 0)._replace(opt_state=None)
    monitor = _EvaluationMonitor(problem, workdir, state)
    state = monitor.resumed(state, n_steps)
    stepper = growing_stepper(problem, _step_of, state)
    state = advance(stepper, state, n_steps, problem.settings.checkpoint.every, monitor)

    tally = monitor.tally
    series = {"step_energies": np.array(tally.step_means), "local_energies": np.array(tally.recent)}
    if cluster.is_leader():
        write_archive(workdir.evaluation, {}, series)
    diagnostics.check_series(tally)
    diagnostics.check_equilibrium(tally, monitor.first_sizes, _cloud_sizes(problem, state))
    if monitor.observations:
        monitor.observations.check(tally.estimate().samples)
    return Measured(tally.estimate(), monitor.observations)


def _step_of(problem: Problem) -> Callable:
    vmc, names = problem.exact_vmc, problem.observables
    return Observer(vmc, names).step if names else vmc.evaluate_step


class Trained(NamedTuple):
    steps: int
    walkers: int


def warn_of_skipped_updates(workdir: Workdir, n_steps: int) -> None:
    if cluster.is_leader() and (skipped := int(read_history(workdir.history)["skipped"].sum())):
        _log.warning("%d of %d updates were not finite and were skipped.", skipped, n_steps)


def conclude(
    problem: Problem,
    workdir: Workdir,
    measured: Measured | None,
    trained: Trained,
    warnings: list[str],
) -> Result:
    """Write the plots and tables, and then the result, whose presence marks the work as done."""
    history = read_history(workdir.history)
    if measured:
        diagnostics.check_against_training(measured.estimate, history, *trained)
    estimate, observations = measured or (_estimate_from_training(history, trained.walkers), None)
    known = recognise(problem.molecule)
    reference = known.reference if known else None
    diagnostics.check_against_exact(estimate, reference)
    result = Result(
        **dataclasses.asdict(estimate),
        **problem.molecule.summary(),
        **observations.figures() if observations else {},
        symbols=list(problem.molecule.symbols) if "forces" in problem.observables else None,
        name=display_name(problem.molecule),
        reference=dataclasses.asdict(reference) if reference else None,
        steps=trained.steps,
        warnings=list(warnings),
        precision=problem.dtype.name if problem.settings.evaluate.steps else problem.mode,
        device=parallel.device_name(),
        xla_flags=os.environ.get("XLA_FLAGS", ""),
        versions=package_versions(),
    )
    save_energy_plot(workdir.plot, history, result)
    workdir.retire_result()
    if observations:
        observations.write(workdir, result.name)
    result.write(workdir.result)
    workdir.unfinished_evaluation.unlink(missing_ok=True)
    return result


def conclude_together(
    problem: Problem,
    workdir: Workdir,
    measured: Measured | None,
    trained: Trained,
    warnings: list[str],
) -> Result:
    """`conclude` in the leader. Every process must call this, and gets the result."""
    arguments = problem, workdir, measured, trained, warnings
    return Result(**cluster.from_leader(lambda: dataclasses.asdict(conclude(*arguments))))


def _estimate_from_training(history: dict[str, np.ndarray], n_walkers: int) -> Estimate:
    kept = np.flatnonzero(history["skipped"] == 0)
    kept = kept[len(kept) // 2 :][-RECENT_STEPS:]
    if not len(kept):
        return Estimate()
    _log.warning(
        "evaluate.steps is 0, so the energy is the mean of the last %d training steps, over "
        "which the wave function was still changing. Run evaluate for a figure to quote.",
        len(kept),
    )
    blocks = reblock(history["energy"][kept])
    variance = float(history["variance"][kept].mean())
    return Estimate(blocks.mean, blocks.error, variance, len(kept) * n_walkers)


class _EvaluationMonitor:
    stage = "evaluate"

    def __init__(self, problem: Problem, workdir: Workdir, state: State) -> None:
        self.tally = Tally(len(state.walkers.r))
        self.first_sizes = _cloud_sizes(problem, state)
        self._path = workdir.unfinished_evaluation
        config, molecule = problem.settings.config, problem.molecule.identity()
        settings = [molecule, *(config[key] for key in ("ansatz", "sampler", "precision"))]
        settings += [problem.padded_to] if problem.padded_to else []
        names, self._problem = problem.observables, problem
        settings += [names] if names else []
        self.observations = Observations(problem.molecule, names) if names else None
        self._subject = fingerprint(settings, (state.key, state.params))

    def resumed(self, state: State, n_steps: int) -> State:
        """`state`, or where an earlier attempt at this evaluation was saved."""
        stored = cluster.from_leader(lambda: read_unfinished(self._path, self._subject, n_steps))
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
            write_unfinished(self._path, self._subject, step, arrays | {"walkers": walkers})


def _cloud_sizes(problem: Problem, state: State) -> np.ndarray:
    r = problem.unpadded(np.array(parallel.whole(state.walkers.r)))
    return diagnostics.cloud_sizes(problem.molecule, r)
