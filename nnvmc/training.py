"""A whole run in its work directory: pre-train, burn in, train, evaluate."""

import dataclasses
import logging

import jax
import numpy as np

from nnvmc import cluster, diagnostics, evaluation, memory, parallel, resume
from nnvmc.build import Problem
from nnvmc.burn_in import at_step, burn_in, steps_for_trained
from nnvmc.checkpointing import advance
from nnvmc.journal import Journal
from nnvmc.list_growth import with_growing_lists
from nnvmc.loop import Stepper
from nnvmc.monitors import RECENT_STEPS, PretrainingMonitor, TrainingMonitor
from nnvmc.offload import TrainingLoop, compile_training
from nnvmc.pretrain import Pretraining
from nnvmc.pretraining_target import check_baseline_from, pretraining_target
from nnvmc.reblocking import reblock
from nnvmc.report.result import Result
from nnvmc.storage.background import BackgroundWriter
from nnvmc.storage.checkpoint import Checkpoint
from nnvmc.storage.history import read_history
from nnvmc.stored_baseline import with_baseline
from nnvmc.systems.builtin import display_name
from nnvmc.tally import Estimate
from nnvmc.types import Params, State
from nnvmc.warm_start import initial_params

_log = logging.getLogger(__name__)


def start_run(problem: Problem, warnings: list[str]) -> Result:
    """Start or resume the run. `warnings` grows as the log reports them."""
    config, molecule, workdir = problem.settings.config, problem.molecule, problem.workdir
    cluster.check_same(config | {"workdir": None, "the molecule": dataclasses.asdict(molecule)})
    problem = with_baseline(problem)
    problem.check_trainable()
    problem.check_same_programs()
    with workdir.locked(), BackgroundWriter() as writer:
        checkpoint = resume.find_checkpoint(problem)
        params = None
        if not checkpoint:
            cluster.from_leader(lambda: check_baseline_from(problem))
            params = cluster.from_leader(lambda: initial_params(problem))
        _log.info(
            "%s, %d up and %d down electrons: %s with %s parameters, %d walkers, %s with %s "
            "kernels on %s, in %s",
            *(display_name(molecule), molecule.n_up, molecule.n_down, config["ansatz"]["name"]),
            *(f"{problem.n_params:,}", config["sampler"]["walkers"], problem.mode),
            *(problem.vmc.precision.kernels, parallel.device_name(), workdir.root),
        )
        if result := resume.finished_result(problem, checkpoint):
            _log.info("%s is finished; raise train.steps to extend it.", workdir.root)
        else:
            run = _Run(problem, Journal(problem, checkpoint, writer), checkpoint)
            result = run.measure(run.train(params), warnings)
    _log.info("\n%s", result)
    return result


@dataclasses.dataclass(frozen=True)
class _Run:
    problem: Problem
    journal: Journal
    checkpoint: Checkpoint | None

    def train(self, params: Params | None) -> State:
        """All stages before the evaluation. A new run starts from `params`, if there are any."""
        problem, checkpoint, journal = self.problem, self.checkpoint, self.journal
        settings = problem.settings
        if checkpoint:
            _log.info("Resuming from %s.", checkpoint.archive.path)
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
        problem, workdir, trained = self.problem, self.problem.workdir, int(state.step)
        n_steps, n_walkers = problem.settings.evaluate.steps, problem.settings.sampler.walkers
        measured = evaluation.measure(problem, state, n_steps, workdir) if n_steps else None

        def conclude() -> dict:
            history = read_history(workdir.history)
            if skipped := int(history["skipped"].sum()):
                _log.warning("%d of %d updates were not finite and were skipped.", skipped, trained)
            if measured:
                diagnostics.check_against_training(measured, history, trained, n_walkers)
            estimate = measured or _estimate_from_training(history, n_walkers)
            result = evaluation.conclude(problem, workdir, estimate, history, trained, warnings)
            return dataclasses.asdict(result)

        return Result(**cluster.from_leader(conclude))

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
        init = jax.jit(pretraining.init_optimizer, out_shardings=parallel.replicated())
        state = state._replace(opt_state=init(state.params))
        if self.checkpoint:
            state = resume.restore_optimizer(self.checkpoint, state)
        stepper = Stepper(pretraining.step, state, problem.system, target)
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
