"""A whole run in its work directory: pre-train, burn in, train, evaluate."""

import collections
import contextlib
import dataclasses
import functools
import json
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from nnvmc import evaluation, memory, parallel, resume
from nnvmc.build import Problem
from nnvmc.errors import RunError
from nnvmc.loop import Loop, Stepper, deferred_signals
from nnvmc.offload import TrainingLoop, compile_training
from nnvmc.pretrain import Pretraining
from nnvmc.reblocking import reblock
from nnvmc.report.plots import save_energy_plot
from nnvmc.report.progress import Progress
from nnvmc.report.result import Result, format_energy, package_versions
from nnvmc.step import Metrics
from nnvmc.storage.background import BackgroundWriter
from nnvmc.storage.checkpoint import Checkpoint, Header, Stage
from nnvmc.storage.files import write_json
from nnvmc.storage.history import append_history, read_history, start_history
from nnvmc.storage.orbitals import cached_orbitals
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.builtin import display_name
from nnvmc.types import State

_log = logging.getLogger(__name__)

_RECENT_STEPS = 256  # behind the energy that is shown while training
_MOST_SKIPS_IN_A_ROW = 20


def start_run(problem: Problem, warnings: list[str]) -> Result:
    """Start or resume the run. `warnings` grows as the log reports them."""
    problem.check_trainable()
    config, molecule = problem.settings.config, problem.molecule
    name, ansatz = display_name(molecule), config["ansatz"]["name"]
    workdir = problem.workdir
    with workdir.locked():
        checkpoint = resume.find_checkpoint(problem, workdir)
        _log.info(
            "%s, %d up and %d down electrons: %s with %s parameters, %d walkers, %s on %s, in %s",
            *(name, molecule.n_up, molecule.n_down, ansatz, f"{problem.n_params:,}"),
            *(config["sampler"]["walkers"], problem.dtype, parallel.device_name(), workdir.root),
        )
        with BackgroundWriter() as writer:
            result = _Run(problem, workdir, writer).complete(checkpoint, warnings)
    _log.info("\n%s", result)
    return result


@dataclasses.dataclass(frozen=True)
class _Run:
    problem: Problem
    workdir: Workdir
    writer: BackgroundWriter

    def complete(self, checkpoint: Checkpoint | None, warnings: list[str]) -> Result:
        problem, workdir = self.problem, self.workdir
        if finished := self._finished_result(checkpoint):
            _log.info("%s is finished; raise train.steps to extend it.", workdir.root)
            return finished

        if checkpoint:
            _log.info("Resuming from %s.", checkpoint.archive.path)
        loop = self._compile_training(checkpoint)
        state = resume.restore_state(problem, checkpoint) if checkpoint else problem.fresh_state()
        workdir.retire_result()
        write_json(workdir.config, problem.settings.config)
        if checkpoint and checkpoint.header.stage == "train":
            state = self._continue_training(checkpoint, state)
        else:
            state = self._pretrain(checkpoint, state)
            state = evaluation.burn_in(problem, state, problem.settings.sampler.burn_in)
            state = problem.with_fresh_optimizer(state)
            self._save("train", 0, state)
            self.writer.wait()  # a directory with a history must also have a checkpoint
        start_history(workdir.history, int(state.step))
        if loop:
            state = loop.park(state)
            state = self._train(loop, state)
        self.writer.wait()

        header = self._header("train", int(state.step))
        workdir.export_params(header, state)
        history = read_history(workdir.history)
        if skipped := int(history["skipped"].sum()):
            _log.warning("%d of %d updates were not finite and were skipped.", skipped, header.step)
        if n_steps := problem.settings.evaluate.steps:
            estimate = evaluation.measure(problem, state, n_steps, workdir)
        else:
            estimate = self._estimate_from_training(history)
        result = evaluation.make_result(problem, estimate, header.step, warnings)
        save_energy_plot(workdir.plot, history, result)
        result.write(workdir.result)
        return result

    def _finished_result(self, checkpoint: Checkpoint | None) -> Result | None:
        config, result = self.problem.settings.config, Result.read(self.workdir.result)
        try:
            stored = json.loads(self.workdir.config.read_text())
        except (OSError, ValueError):
            return None
        same_config = stored | {"workdir": None} == json.loads(
            json.dumps(config | {"workdir": None})
        )
        if checkpoint and result and same_config:
            done = checkpoint.header.training_steps
            return result if result.steps == done >= config["train"]["steps"] else None
        return None

    def _compile_training(self, checkpoint: Checkpoint | None) -> TrainingLoop | None:
        """The training loop, if any steps remain. It comes first, for its memory estimate."""
        done = checkpoint.header.training_steps if checkpoint else 0
        if done >= self.problem.settings.train.steps:
            return None
        _log.info("Compiling the training step.")
        loop = compile_training(self.problem, self.workdir.root)
        memory.check_fits(self.problem, loop)
        return loop

    def _pretrain(self, checkpoint: Checkpoint | None, state: State) -> State:
        problem, settings = self.problem, self.problem.settings.pretrain
        if not problem.pretrains or int(state.step) >= settings.steps:
            return state
        orbitals = cached_orbitals(self.workdir.hartree_fock, problem.molecule, settings.basis)
        target = jax.device_put(orbitals.astype(problem.dtype), parallel.replicated())
        pretraining = Pretraining(problem.vmc, settings.learning_rate)
        init = jax.jit(pretraining.init_optimizer, out_shardings=parallel.replicated())
        state = state._replace(opt_state=init(state.params))
        if checkpoint:
            state = resume.restore_optimizer(checkpoint, state)
        losses = collections.deque([np.nan], maxlen=1)

        def record(first_step: int, outputs: list[Any]) -> None:
            losses.extend(outputs)
            if not np.isfinite(losses[0]):
                raise RunError("Pre-training diverged. Lower pretrain.learning_rate.")

        stepper = Stepper(pretraining.step, state, problem.system, target)
        return self._advance(
            "pretrain", stepper, state, settings.steps, record, lambda: f"loss {losses[0]:.2e}"
        )

    def _continue_training(self, checkpoint: Checkpoint, state: State) -> State:
        problem, before = self.problem, checkpoint.header.config
        if len(checkpoint.archive.arrays["walkers/r"]) != len(state.walkers.r):
            step = np.asarray(state.step)
            state = evaluation.burn_in(problem, state, problem.settings.sampler.burn_in)
            state = state._replace(step=jax.device_put(step, parallel.replicated()))
        state = problem.with_fresh_optimizer(state)
        if before["optimizer"]["name"] == problem.settings.config["optimizer"]["name"]:
            state = resume.restore_optimizer(checkpoint, state)
        return state

    def _train(self, loop: TrainingLoop, state: State) -> State:
        path, n_steps = self.workdir.history, self.problem.settings.train.steps
        recent: collections.deque[Metrics] = collections.deque(maxlen=_RECENT_STEPS)
        skips_in_a_row = 0

        def record(first_step: int, outputs: list[Any]) -> None:
            nonlocal skips_in_a_row
            rows = [Metrics(*output.tolist()) for output in outputs]
            append_history(path, first_step, rows)
            recent.extend(row for row in rows if not row.skipped)
            for row in rows:
                skips_in_a_row = skips_in_a_row + 1 if row.skipped else 0
                if skips_in_a_row >= min(_MOST_SKIPS_IN_A_ROW, max(n_steps, 2)):
                    raise RunError(
                        f"{skips_in_a_row} updates in a row were not finite; the checkpoints are "
                        "intact. Lower optimizer.learning_rate, or set precision=float64."
                    )

        def describe() -> str:
            if not recent:
                return "no finite step yet"
            blocks = reblock([row.energy for row in recent])
            return format_energy(blocks.mean, blocks.error)

        return self._advance("train", loop, state, n_steps, record, describe)

    def _advance(
        self,
        stage: Stage,
        loop: Loop,
        state: State,
        n_steps: int,
        record: Callable[[int, list[Any]], None],
        describe: Callable[[], str],
    ) -> State:
        """Run a stage up to step `n_steps`, with checkpoints on the way and on a signal."""
        done, every = int(state.step), self.problem.settings.checkpoint.every

        def consume(outputs: list[Any]) -> None:
            nonlocal done
            record(done + 1, outputs)
            done += len(outputs)
            progress.update(done)

        with deferred_signals() as interrupted:
            with contextlib.closing(Progress(stage, done, n_steps, describe)) as progress:
                while done < n_steps and not interrupted():
                    stretch = min(n_steps - done, every - done % every)
                    state = loop.run(state, stretch, consume, interrupted)
                    self._save(stage, done, state)
            self.writer.wait()
            if interrupted():
                _log.info("Stopped and saved at step %d. The same command resumes.", done)
        return state

    def _header(self, stage: Stage, step: int) -> Header:
        config, molecule = self.problem.settings.config, self.problem.molecule
        return Header(stage, step, config, molecule, package_versions())

    def _save(self, stage: Stage, step: int, state: State) -> None:
        header, keep = self._header(stage, step), self.problem.settings.checkpoint.keep
        self.writer.submit(
            functools.partial(self.workdir.save_checkpoint, header, keep=keep), state
        )

    def _estimate_from_training(self, history: dict[str, np.ndarray]) -> evaluation.Estimate:
        kept = np.flatnonzero(history["skipped"] == 0)
        kept = kept[len(kept) // 2 :][-_RECENT_STEPS:]
        if not len(kept):
            return evaluation.Estimate()
        _log.warning(
            "evaluate.steps is 0, so the energy is the mean of the last %d training steps, over "
            "which the wave function was still changing. Run evaluate for a figure to quote.",
            len(kept),
        )
        blocks = reblock(history["energy"][kept])
        samples = len(kept) * self.problem.settings.sampler.walkers
        variance = float(history["variance"][kept].mean())
        return evaluation.Estimate(blocks.mean, blocks.error, variance, samples)
