"""A whole run in its work directory: pre-train, burn in, train, evaluate."""

import dataclasses
import logging
from typing import Any

from nnvmc.engine import failures, memory
from nnvmc.engine.list_growth import with_growing_lists
from nnvmc.engine.offload import TrainingLoop, compile_training
from nnvmc.engine.problem import Problem
from nnvmc.errors import RunError, Warnings
from nnvmc.report.result import JointResult, Result
from nnvmc.run import conclusion, evaluation, resume
from nnvmc.run.burn_in import at_step, burn_in, steps_for_trained
from nnvmc.run.joint_driver import JointRun
from nnvmc.run.journal import Journal
from nnvmc.run.stage import advance
from nnvmc.run.start.pretraining_target import check_baseline_from, pretraining_target
from nnvmc.run.start.stored_baseline import with_baseline
from nnvmc.run.start.warm_start import initial_params
from nnvmc.run.training import PretrainingMonitor, TrainingMonitor
from nnvmc.runtime import cluster, parallel
from nnvmc.storage import claims
from nnvmc.storage.background import BackgroundWriter
from nnvmc.storage.checkpoint import Checkpoint
from nnvmc.systems.builtin import display_name
from nnvmc.types import Params, State
from nnvmc.vmc.pretrain import Pretraining

_log = logging.getLogger(__name__)


def start_run(problem: Problem, warnings: Warnings) -> Any:
    """Start or resume the run of `opening.open_problem`. `warnings` is being collected.

    Returns a `Result`, or a `JointResult` if there are several molecules.
    """
    config, molecule, workdir = problem.settings.config, problem.molecule, problem.workdir
    molecules = [dataclasses.asdict(molecule) for molecule in problem.molecules]
    cluster.check_same(config | {"workdir": None, "the molecule": molecules})
    problem = with_baseline(problem)
    problem.check_trainable()
    problem.check_same_programs()
    with workdir.claim(claims.TRAINING), BackgroundWriter() as writer:
        checkpoint = resume.find_checkpoint(problem)
        params = None
        if not checkpoint:
            cluster.from_leader(lambda: check_baseline_from(problem))
            params = cluster.from_leader(lambda: initial_params(problem))
        subject = (
            f"{display_name(molecule)}, {molecule.n_up} up and {molecule.n_down} down electrons"
        )
        _log.info(
            "%s: %s with %s parameters, %d walkers%s, %s with %s kernels on %s, in %s",
            *(
                f"{len(molecules)} molecules" if problem.others else subject,
                config["ansatz"]["name"],
            ),
            *(f"{problem.n_params:,}", config["sampler"]["walkers"]),
            *(" each" if problem.others else "", problem.mode),
            *(problem.vmc.precision.kernels, parallel.device_name(), workdir.root),
        )
        if result := _finished_result(problem, checkpoint, warnings):
            _log.info("%s is finished; raise train.steps to extend it.", workdir.root)
        else:
            if checkpoint:
                _log.info("Resuming from %s.", checkpoint.archive.path)
            run: Any = (JointRun if problem.others else _Run)(problem, checkpoint, writer, warnings)
            result = run.measure(run.train(params))
    _log.info("\n%s", result)
    return result


def _finished_result(problem: Problem, checkpoint: Checkpoint | None, warnings: Warnings) -> Any:
    """The stored result with this command's warnings, if running again would add nothing."""
    if not checkpoint or not resume.is_trained(problem.settings, checkpoint.header):
        return None
    kind: Any = JointResult if problem.others else Result
    workdir, header = problem.workdir, checkpoint.header
    folders = map(workdir.of_system, range(len(header.molecules))) if header.others else [workdir]

    def find() -> dict[str, Any] | None:
        result = kind.read(workdir.result)
        is_evaluated = all(conclusion.is_evaluated(problem, x, header) for x in folders)
        return result.as_dict() if result and is_evaluated else None

    if not (stored := cluster.json_from_leader(find)):
        return None
    return kind.from_dict(
        stored | {"warnings": list(dict.fromkeys(stored["warnings"] + warnings.sentences))}
    )


class _Run:
    def __init__(
        self,
        problem: Problem,
        checkpoint: Checkpoint | None,
        writer: BackgroundWriter,
        warnings: Warnings,
    ) -> None:
        self.problem, self.checkpoint, self.warnings = problem, checkpoint, warnings
        self.journal = Journal(problem, checkpoint, writer, warnings)

    def train(self, params: Params | None) -> State:
        """All stages before the evaluation. A new run starts from `params`, if there are any."""
        problem, checkpoint, journal = self.problem, self.checkpoint, self.journal
        settings = problem.settings
        memory.check_state_fits(problem)
        loop = self._compile_training()
        state = resume.restore_state(problem, checkpoint) if checkpoint else problem.fresh_state()
        journal.open()

        if checkpoint and checkpoint.header.stage == "train":
            state = self._continue_training(checkpoint, state)
        else:
            if params is None:
                state = burn_in(problem, self._pretrain(state), settings.sampler.burn_in)
            else:
                state = state._replace(params=parallel.put(params))
                state = burn_in(problem, state, steps_for_trained(problem, cold=True))
            state = problem.with_fresh_optimizer(state)
            journal.save("train", 0, state, wait=True)  # a history must have a checkpoint
        journal.start_history(int(state.step))
        if loop:
            state, monitor = loop.park(state), TrainingMonitor(journal, settings.train.steps)
            growing = with_growing_lists(problem, loop, _recompile_training)
            state = advance(
                growing, state, settings.train.steps, settings.checkpoint.every, monitor
            )
            if monitor.has_failed:
                raise monitor.failure([(problem, state)])
        journal.export(state.params)
        return state

    def measure(self, state: State) -> Result:
        problem, n_steps = self.problem, self.problem.settings.evaluate.steps
        measured = evaluation.measure(problem, state, n_steps, problem.workdir) if n_steps else None
        header = self.journal.header
        return conclusion.conclude_together(problem, header, measured, None, self.warnings)

    def _compile_training(self) -> TrainingLoop | None:
        """The training loop, if any steps remain. It comes first, for its memory estimate."""
        done = self.checkpoint.header.training_steps if self.checkpoint else 0
        if done >= self.problem.settings.train.steps:
            return None
        _log.info("Compiling the training step.")
        return _checked_training(self.problem)

    def _pretrain(self, state: State) -> State:
        problem, settings = self.problem, self.problem.settings.pretrain
        if not problem.pretrains or int(state.step) >= settings.steps:
            return state
        target = parallel.put(pretraining_target(problem, bool(self.checkpoint)))
        pretraining = Pretraining(problem.vmc, settings.learning_rate)
        init = problem.jitted("adam", pretraining.init_optimizer, parallel.replicated())
        state = state._replace(opt_state=init(state.params))
        if self.checkpoint:
            state = resume.restore_optimizer(self.checkpoint, state)
        stepper = problem.stepper(pretraining.step, state, target)
        every = problem.settings.checkpoint.every
        monitor = PretrainingMonitor(self.journal)
        state = advance(stepper, state, settings.steps, every, monitor)
        if monitor.has_failed:
            raise RunError(failures.explain_pretraining(problem))
        return state

    def _continue_training(self, checkpoint: Checkpoint, state: State) -> State:
        problem, before = self.problem, checkpoint.header.config
        if len(checkpoint.archive.arrays["walkers/r"]) != len(state.walkers.r):
            state = burn_in(problem, state, steps_for_trained(problem, cold=False))
            state = at_step(state, checkpoint.header.step)
        state = problem.with_fresh_optimizer(state)
        if before["optimizer"]["name"] == problem.settings.config["optimizer"]["name"]:
            state = resume.restore_optimizer(checkpoint, state)
        return state


def _checked_training(problem: Problem) -> TrainingLoop:
    loop = compile_training(problem, problem.workdir.root if cluster.is_leader() else None)
    memory.check_fits(problem, loop)
    return loop


def _recompile_training(problem: Problem, state: State) -> tuple[TrainingLoop, State]:
    loop = _checked_training(problem)
    return loop, loop.park(state)
