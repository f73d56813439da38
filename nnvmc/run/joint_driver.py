"""A joint run in its work directory: burn each molecule in, train on all, evaluate each."""

import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from nnvmc.engine import memory
from nnvmc.engine.epochs import EpochLoop, joint_state
from nnvmc.engine.packed import Plan, member_seed
from nnvmc.engine.problem import Problem, new_state
from nnvmc.errors import Warnings
from nnvmc.report.messages import reporting
from nnvmc.report.result import JointResult
from nnvmc.run import resume
from nnvmc.run.burn_in import burn_in, steps_for_trained
from nnvmc.run.joint_evaluation import evaluate_all
from nnvmc.run.joint_journal import JointJournal, JointMonitor
from nnvmc.run.stage import advance
from nnvmc.runtime import cluster, parallel
from nnvmc.storage.background import BackgroundWriter
from nnvmc.storage.checkpoint import Checkpoint
from nnvmc.types import Params, State, Walkers

_log = logging.getLogger(__name__)


class JointRun:
    def __init__(
        self,
        problem: Problem,
        checkpoint: Checkpoint | None,
        writer: BackgroundWriter,
        warnings: Warnings,
    ) -> None:
        self._problem, self._checkpoint, self._plan = problem, checkpoint, Plan(problem)
        self._journal, self._warnings = (
            JointJournal(self._plan, checkpoint, writer, warnings),
            warnings,
        )

    def train(self, params: Params | None) -> State:
        """All stages before the evaluation. A new run starts from `params`, if there are any."""
        problem, checkpoint, journal = self._problem, self._checkpoint, self._journal
        n_steps, loop = problem.settings.train.steps, None
        _log.info("%s", self._plan)
        memory.check_state_fits(problem)
        if (checkpoint.header.step if checkpoint else 0) < n_steps:
            _log.info("Compiling the training step for each shape.")
            loop = EpochLoop(self._plan, problem.workdir.root if cluster.is_leader() else None)
        journal.open()
        state = self._resumed(checkpoint) if checkpoint else self._started(params)
        journal.start_history(int(state.step))
        if loop:
            monitor = JointMonitor(self._plan, journal, n_steps)
            every = problem.settings.checkpoint.every
            state = advance(loop, loop.park(state), n_steps, every, monitor)
            if monitor.has_failed:
                members, state_of = range(len(problem.molecules)), self._member_states(state)
                raise monitor.failure((self._plan.member(i), state_of(i)) for i in members)
        journal.export(state.params)
        return state

    def measure(self, state: State) -> JointResult:
        n_steps, state_of = self._problem.settings.evaluate.steps, self._member_states(state)
        return evaluate_all(
            self._plan, self._journal.header, state_of, n_steps, None, self._warnings
        )

    def _member_states(self, state: State) -> Callable[[int], State]:
        params = jax.device_get(state.params)
        walkers = self._plan.unstack(parallel.whole(state.walkers))
        return lambda index: self._member_state(index, params, walkers[index])

    def _started(self, params: Params | None) -> State:
        problem, sampler = self._problem, self._problem.settings.sampler
        n_steps = sampler.burn_in if params is None else steps_for_trained(problem, cold=True)
        params = problem.fresh_params() if params is None else params
        walkers = self._burnt_in(params, self._plan.fresh_walkers(), n_steps)
        state = joint_state(self._plan, problem.key, params, walkers, 0)
        self._journal.save("train", 0, state, wait=True)  # a history must have a checkpoint
        return state

    def _resumed(self, checkpoint: Checkpoint) -> State:
        problem, archive, before = self._problem, checkpoint.archive, checkpoint.header.config
        n_walkers, params = problem.settings.sampler.walkers, problem.param_shapes
        params = archive.restore("params", params)
        walkers: Any = [
            checkpoint.of_system(i).walkers(n_walkers, problem.dtype)
            for i in range(len(problem.molecules))
        ]
        if len(archive.arrays["walkers/0/r"]) != n_walkers:
            walkers = self._burnt_in(params, walkers, steps_for_trained(problem, cold=False))
        key, step = archive.arrays["key"], checkpoint.header.step
        state = joint_state(self._plan, key, params, walkers, step)
        if before["optimizer"]["name"] == problem.settings.config["optimizer"]["name"]:
            state = resume.restore_optimizer(checkpoint, state)
        return state

    def _burnt_in(self, params: Params, walkers: list[Walkers], n_steps: int) -> list[Walkers]:
        moved = []
        for i, start in enumerate(walkers):
            member = self._plan.member(i)
            with reporting(self._plan.names[i]):
                state = burn_in(member, self._member_state(i, params, start), n_steps)
            padded = jax.device_get(parallel.whole(state.walkers))
            moved.append(padded._replace(r=member.unpadded(padded.r)))
        return moved

    def _member_state(self, index: int, params: Params, walkers: Walkers) -> State:
        key = np.array([0, member_seed(self._problem.settings.run.seed, index)], np.uint32)
        # A step uses its state up, and a CPU device may take over a NumPy array's memory.
        params, walkers = jax.tree.map(np.array, (params, walkers))
        return new_state(key, params, self._plan.member(index).padded(walkers))
