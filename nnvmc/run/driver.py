"""A whole run in its work directory: pre-train, burn in, train, evaluate."""

import dataclasses
import logging
import time
from collections.abc import Sequence

import jax

from nnvmc.engine import memory
from nnvmc.engine.checks import check_same_programs
from nnvmc.engine.compiling import ended_before_a_failure
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.problem import Problem
from nnvmc.engine.programs import ahead
from nnvmc.engine.states import sampling_shapes
from nnvmc.errors import Warnings
from nnvmc.report.messages import labelled
from nnvmc.report.result import JointResult, Result
from nnvmc.run import conclusion, evaluation, resume
from nnvmc.run.burn_in import burn_in
from nnvmc.run.journal import Journal
from nnvmc.run.pretraining import prepare_pretraining
from nnvmc.run.rollback import roll_back
from nnvmc.run.start import first
from nnvmc.run.training import Training
from nnvmc.runtime import cluster, parallel
from nnvmc.storage import claims
from nnvmc.storage.background import BackgroundWriter
from nnvmc.storage.checkpoint import Checkpoint
from nnvmc.types import Params, State, Walkers

_log = logging.getLogger(__name__)

_STEPS_TO_THE_AVERAGE = 20


def run(
    ensemble: Ensemble, warnings: Warnings, started: float | None = None
) -> Result | JointResult:
    """Start or resume the run. Call it in `problem.activated`, while `warnings` is collecting.

    `train.minutes` counts from now, or from when it `started`, by `time.monotonic`.
    """
    started = started or time.monotonic()
    ensemble = _agreed(ensemble)
    problem, workdir = ensemble.problem, ensemble.problem.workdir
    with ended_before_a_failure(), workdir.claim(claims.TRAINING), BackgroundWriter() as writer:
        checkpoint = resume.find_checkpoint(ensemble)
        given = () if checkpoint else first.given_params(ensemble)
        _announce(ensemble)
        if result := conclusion.finished_result(ensemble, checkpoint, warnings):
            _log.info("%s is finished, for the steps, tolerance and minutes asked.", workdir.root)
        else:
            journal = Journal(ensemble, checkpoint, writer, warnings, started)
            state = _train(ensemble, journal, checkpoint, given)
            params = jax.device_get(parallel.whole(state.best_params))
            walkers, is_averaged = ensemble.walkers(state), state.average is not None
            del state  # the evaluation can use the optimiser's memory
            # The walkers have followed the last parameters, and not their average.
            n_steps = is_averaged * min(problem.settings.sampler.burn_in, _STEPS_TO_THE_AVERAGE)
            states = (
                burn_in(member, ensemble.member_state(i, params, walkers[i]), n_steps)
                for i, member in enumerate(ensemble.members)
            )
            length = problem.settings.evaluate.steps
            measured = evaluation.measure(ensemble, states, length, journal.clock)
            result = conclusion.conclude(ensemble, journal.header, measured, None, warnings)
    _log.info("\n%s", result)
    return result


def _train(
    ensemble: Ensemble, journal: Journal, checkpoint: Checkpoint | None, given: Sequence[Params]
) -> State:
    memory.check_state_fits(ensemble.members)
    settings = ensemble.problem.settings
    trains = bool(settings.train.steps) and not resume.is_trained(settings, journal.header)
    if trains:
        _log.info("Compiling the training step.")
        ensemble.start_compiling()
    start = first.stored(ensemble, checkpoint) if checkpoint else first.fresh(ensemble, given)
    pretrain = prepare_pretraining(ensemble, start, checkpoint, journal)
    _compile_later_stages(ensemble.members[0], start)
    # This waits, and refuses a step that does not fit, before anything is written.
    folder = ensemble.problem.workdir.root if cluster.is_leader() else None
    loop = ensemble.compile(folder) if trains else None
    journal.open()
    start = pretrain()
    walkers = [_burnt_in(ensemble, i, start) for i in range(len(ensemble.members))]
    state = ensemble.training_state(start.params, walkers, journal.header.training_steps)
    if checkpoint and checkpoint.header.stage == "train" and not start.new_states:
        state = resume.continued(ensemble, journal.header, checkpoint, state)
    else:  # a history must have a checkpoint
        journal.save("train", journal.header.training_steps, state, wait=True)
    journal.start_history()
    while loop:
        training = Training(ensemble, loop, journal)
        state = training.advance(state)
        if training.calm_step is None:
            break
        del state  # the device may have no room for two
        state = roll_back(ensemble, journal, training.calm_step)
    journal.export(state.best_params)
    return state


def _compile_later_stages(problem: Problem, start: first.Start) -> None:
    """Before training, which on a GPU would stand still while their kernels are made."""
    settings, shapes = problem.settings, sampling_shapes(problem)
    if start.burn_in or (settings.train.average and settings.sampler.burn_in):
        ahead(problem, problem.vmc.burn_in_step, shapes)
    if settings.evaluate.steps:
        ahead(problem, evaluation.step_of(problem), shapes)


def _burnt_in(ensemble: Ensemble, index: int, start: first.Start) -> Walkers:
    member, state = (
        ensemble.members[index],
        ensemble.member_state(index, start.params, start.walkers[index]),
    )
    with labelled(ensemble.subject(index)):
        r, step_size = jax.device_get(parallel.whole(burn_in(member, state, start.burn_in).walkers))
    return Walkers.of(member.unpadded(r), step_size)


def _agreed(ensemble: Ensemble) -> Ensemble:
    molecules = [dataclasses.asdict(molecule) for molecule in ensemble.molecules]
    cluster.check_same(
        ensemble.problem.settings.config | {"workdir": None, "the molecule": molecules}
    )
    _ = ensemble.problem.fuses  # its trial overlaps the first use of a GPU, which takes seconds
    ensemble = first.prepared(ensemble)
    check_same_programs(ensemble.problem)
    return ensemble


def _announce(ensemble: Ensemble) -> None:
    problem, each = ensemble.problem, "" if ensemble.is_single else " each"
    _log.info(
        "%s: %s with %s parameters, %s, %d walkers%s, %s with %s kernels on %s, in %s",
        *(ensemble.describe(), problem.ansatz_name, f"{problem.n_params:,}"),
        problem.settings.config["optimizer"]["name"],
        *(problem.settings.sampler.walkers, each, problem.mode, problem.vmc.precision.kernels),
        *(parallel.device_name(), problem.workdir.root),
    )
