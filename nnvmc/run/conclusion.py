"""From an evaluation to the result, which also keeps the best of the earlier ones."""

import dataclasses
import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnvmc.config.effects import Effect, changes
from nnvmc.engine.problem import Problem
from nnvmc.errors import Warnings
from nnvmc.estimates import diagnostics
from nnvmc.estimates.tally import Estimate
from nnvmc.layers.precision import dtype_of
from nnvmc.reblocking import reblock
from nnvmc.report.evaluations import Evaluation, Evaluations
from nnvmc.report.plots import save_energy_plot
from nnvmc.report.result import Result, format_energy, package_versions
from nnvmc.run.evaluation import Measured
from nnvmc.run.training import RECENT_STEPS
from nnvmc.runtime import cluster, parallel
from nnvmc.storage.archive import write_archive
from nnvmc.storage.checkpoint import Header
from nnvmc.storage.history import read_history
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.builtin import display_name, recognise

_log = logging.getLogger(__name__)

History = dict[str, np.ndarray]


def is_evaluated(problem: Problem, workdir: Workdir, header: Header) -> bool:
    """Whether the evaluation that the config asks for would add nothing to the stored ones."""
    settings, stored = problem.settings, Evaluations.read(workdir, header.training_steps)
    size = settings.evaluate.steps * settings.sampler.walkers
    if not size:
        return bool(stored.made)
    return stored.cover(size, problem.observables, _own_settings(problem, header))


def training_warnings(workdir: Workdir, header: Header) -> Iterator[str]:
    history, done = read_history(workdir.history), header.training_steps
    if done < (n_steps := header.config["train"]["steps"]):
        yield f"Training stopped at step {done} of {n_steps}."
    if skipped := int(history["skipped"][history["step"] <= done].sum()):
        yield f"{skipped} of {done} updates were not finite and were skipped."
    if count := header.replaced_walkers:
        yield f"Walkers that had no finite energy in training, and were replaced: {count}."


def conclude(
    problem: Problem,
    workdir: Workdir,
    header: Header,
    measured: Measured | None,
    seed: int | None,
    warnings: Warnings,
) -> Result:
    """Write the plots and tables, and then the result, whose presence marks the work as done."""
    history = read_history(workdir.history)
    new = _evaluation(problem, header, history, measured, seed)
    earlier = Evaluations.read(workdir, header.training_steps)
    evaluations = earlier.added(new, warnings.lasting)
    known = recognise(problem.molecule)
    result = Result.from_dict(
        problem.molecule.summary()
        | evaluations.result_fields(warnings.passing)
        | {"name": display_name(problem.molecule), "steps": header.training_steps}
        | {"reference": dataclasses.asdict(known.reference) if known and known.reference else None}
        | {"changes": list(header.changes) or None, "replaced_walkers": header.replaced_walkers}
    )
    if not earlier.made:
        workdir.retire_result()
    improved = [name for name, best in evaluations.best().items() if best is new]
    if measured:
        _write_files(workdir, measured, improved, result.name)
    if measured and "energy" not in improved:
        own = format_energy(new.figures["energy"], new.figures["error"])
        _log.info("This evaluation gave %s. The result keeps the energy of a longer one.", own)
    save_energy_plot(workdir.plot, history, result)
    result.write(workdir.result)
    if measured:
        measured.checkpoint.unlink(missing_ok=True)
    return result


def conclude_together(
    problem: Problem,
    header: Header,
    measured: Measured | None,
    seed: int | None,
    warnings: Warnings,
) -> Result:
    """`conclude` in the leader. Every process must call this, and gets the result."""

    def alone() -> dict[str, Any]:
        passing = [*warnings.passing, *training_warnings(problem.workdir, header)]
        gathered = Warnings([*header.warnings, *warnings.lasting], passing)
        return conclude(problem, problem.workdir, header, measured, seed, gathered).as_dict()

    return Result.from_dict(cluster.json_from_leader(alone))


def _own_settings(problem: Problem, header: Header) -> dict[str, Any]:
    """Those in which the evaluation differs from the training. Its Laplacian is always exact."""
    changed = changes(header.config, problem.settings.config, Effect.SAMPLING)
    own = {key: new for key, (_, new) in changed.items() if key.startswith("sampler.")}
    if problem.dtype != dtype_of(header.config["precision"]):
        own["precision"] = problem.dtype.name
    return own


def _evaluation(
    problem: Problem, header: Header, history: History, measured: Measured | None, seed: int | None
) -> Evaluation:
    n_walkers, known = header.config["sampler"]["walkers"], recognise(problem.molecule)
    if measured:
        estimate, warnings = measured.tally.estimate(), list(measured.warnings)
        steps = header.training_steps
        warnings += diagnostics.check_against_training(estimate, history, steps, n_walkers)
    else:
        estimate, warnings = _estimate_from_training(history, n_walkers)
    warnings += diagnostics.check_against_exact(estimate, known.reference if known else None)
    figures = dataclasses.asdict(estimate) | {
        "precision": problem.dtype.name if measured else problem.mode,
        "device": parallel.device_name(),
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
        "versions": package_versions(),
        "symbols": list(problem.molecule.symbols),
    }
    if not measured:
        return Evaluation(0, seed, {}, [], warnings, figures)
    observations, lost = measured.observations, measured.tally.dropped
    figures |= observations.figures() if observations else {}
    names, settings = observations.names if observations else [], _own_settings(problem, header)
    return Evaluation(estimate.samples + lost, seed, settings, names, warnings, figures, lost)


def _estimate_from_training(history: History, n_walkers: int) -> tuple[Estimate, list[str]]:
    kept = np.flatnonzero(history["skipped"] == 0)
    kept = kept[len(kept) // 2 :][-RECENT_STEPS:]
    if not len(kept):
        return Estimate(), []
    warning = (
        f"evaluate.steps is 0, so the energy is the mean of the last {len(kept)} training steps, "
        "over which the wave function was still changing. Run evaluate for a figure to quote."
    )
    blocks = reblock(history["energy"][kept])
    variance = float(history["variance"][kept].mean())
    return Estimate(blocks.mean, blocks.error, variance, len(kept) * n_walkers), [warning]


def _write_files(workdir: Workdir, measured: Measured, improved: list[str], name: str) -> None:
    if "energy" in improved:
        means, recent = np.array(measured.tally.step_means), np.array(measured.tally.recent)
        write_archive(workdir.evaluation, {}, {"step_energies": means, "local_energies": recent})
    if measured.observations:
        measured.observations.write(workdir, name, improved)
