"""A whole run in its work directory: pre-train, burn in, train, evaluate."""

import dataclasses
import logging
from typing import Any

from nnvmc import cluster, evaluation, memory, parallel, resume
from nnvmc.build import Problem
from nnvmc.burn_in import at_step, burn_in, steps_for_trained
from nnvmc.checkpointing import advance
from nnvmc.joint.run import JointRun
from nnvmc.journal import Journal
from nnvmc.list_growth import with_growing_lists
from nnvmc.monitors import PretrainingMonitor, TrainingMonitor
from nnvmc.offload import TrainingLoop, compile_training
from nnvmc.pretrain import Pretraining
from nnvmc.pretraining_target import check_baseline_from, pretraining_target
from nnvmc.report.result import Result
from nnvmc.storage.background import BackgroundWriter
from nnvmc.storage.checkpoint import Checkpoint
from nnvmc.stored_baseline import with_baseline
from nnvmc.systems.builtin import display_name
from nnvmc.types import Params, State
from nnvmc.warm_start import initial_params

_log = logging.getLogger(__name__)


def start_run(problem: Problem, warnings: list[str]) -> Any:
    """Start or resume the run. `warnings` grows as the log reports them.

    Returns a `Result`, or a `JointResult` if there are several molecules.
    """
    config, molecule, workdir = problem.settings.config, problem.molecule, problem.workdir
    molecules = [dataclasses.asdict(molecule) for molecule in problem.molecules]
    cluster.check_same(config | {"workdir": None, "the molecule": molecules})
    problem = with_baseline(problem)
    problem.check_trainable()
    problem.check_same_programs()
    with workdir.locked(), BackgroundWriter() as writer:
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
        if result := resume.finished_result(problem, checkpoint):
            _log.info("%s is finished; raise train.steps to extend it.", workdir.root)
        else:
            if checkpoint:
                _log.info("Resuming from %s.", checkpoint.archive.path)
            run: Any = (JointRun if problem.others else _Run)(problem, checkpoint, writer)
            result = run.measure(run.train(params), warnings)
    _log.info("\n%s", result)
    return result


class _Run:
    def __init__(
        self, problem: Problem, checkpoint: Checkpoint | None, writer: BackgroundWriter
    ) -> None:
        self.problem, self.checkpoint = problem, checkpoint
        self.journal = Journal(problem, checkpoint, writer)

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
        journal.export(int(state.step), state.params)
        return state

    def measure(self, state: State, warnings: list[str]) -> Result:
        problem, workdir = self.problem, self.problem.workdir
        n_steps = problem.settings.evaluate.steps
        trained = evaluation.Trained(int(state.step), problem.settings.sampler.walkers)
        measured = evaluation.measure(problem, state, n_steps, workdir) if n_steps else None
        evaluation.warn_of_skipped_updates(workdir, trained.steps)
        return evaluation.conclude_together(problem, workdir, measured, trained, warnings)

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
        return advance(stepper, state, settings.steps, every, PretrainingMonitor(self.journal))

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
