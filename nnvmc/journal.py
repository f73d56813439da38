"""What a training run writes as it goes. In a cluster, only the leader does."""

import dataclasses
import functools
from typing import Any

from nnvmc import cluster, parallel
from nnvmc.build import Problem
from nnvmc.report.result import package_versions
from nnvmc.report.tensorboard import Events
from nnvmc.step import Metrics
from nnvmc.storage.background import BackgroundWriter
from nnvmc.storage.checkpoint import Checkpoint, Header, Stage, write_checkpoint
from nnvmc.storage.checkpoint_folder import CheckpointFolder
from nnvmc.storage.digest import digest
from nnvmc.storage.files import flush_to_disk, write_json
from nnvmc.storage.history import append_history, start_history
from nnvmc.types import State


class Journal:
    """The files of a new run, or of the one that `checkpoint` continues."""

    def __init__(
        self, problem: Problem, checkpoint: Checkpoint | None, writer: BackgroundWriter
    ) -> None:
        self._workdir, self._writer = problem.workdir, writer
        self._folder = CheckpointFolder(problem.workdir)
        self._keep, self._baseline = problem.settings.checkpoint.keep, problem.baseline
        wants_events = problem.settings.run.tensorboard
        self._events = Events(problem.workdir.tensorboard) if wants_events else None
        config = problem.settings.config
        if checkpoint:  # the flag may be left out later, but the run's origin stays on record
            config = config | {"init_from": checkpoint.header.config["init_from"]}
        run_id = checkpoint.header.run_id if checkpoint else _new_run_id(problem)
        subject = config, problem.molecule, package_versions(), problem.others
        self._header = Header(run_id, "pretrain", 0, *subject)

    @cluster.leader_only
    def open(self) -> None:
        self._workdir.retire_result()
        write_json(self._workdir.config, self._header.config)
        self._folder.claim(self._header.run_id)

    @cluster.leader_only
    def start_history(self, n_steps: int) -> None:
        start_history(self._workdir, n_steps)

    @cluster.leader_only
    def record(self, first_step: int, rows: list[Metrics]) -> None:
        by_step = dict(enumerate(rows, first_step))
        append_history(self._workdir.history, by_step)
        if self._events:
            self._events.add(by_step)
        self._writer.check()

    def save(self, stage: Stage, step: int, state: State, wait: bool) -> None:
        """Write a checkpoint in the background. Every process must call this."""
        state = parallel.whole(state)
        if cluster.is_leader():
            header = dataclasses.replace(self._header, stage=stage, step=step)
            self._writer.submit(functools.partial(self._write, header), state)
            if wait:
                self._writer.wait()

    @cluster.leader_only
    def withdraw(self, step: int) -> None:
        """Set the training checkpoint of `step` aside, if there is an older one."""
        self._writer.wait()
        if (path := self._folder.path_of("train", step)) in self._folder.paths()[1:]:
            self._workdir.set_aside(path)

    @cluster.leader_only
    def export(self, step: int, params: Any) -> None:
        """At the end of the training."""
        if self._events:
            self._events.close()
        header = dataclasses.replace(self._header, stage="train", step=step)
        write_checkpoint(
            self._workdir.export, header, {"params": params, "baseline": self._baseline}
        )

    def _write(self, header: Header, state: State) -> None:
        if header.training_steps:  # or a power cut could leave a checkpoint without its rows
            flush_to_disk(self._workdir.history)
        self._folder.save(header, state, self._keep, self._baseline)


def _new_run_id(problem: Problem) -> str:
    """From the first config and the molecules, so that equal runs write equal files."""
    return digest(problem.settings.config | {"workdir": None}, *problem.molecules)
