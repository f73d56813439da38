"""What a training run writes as it goes. In a cluster, only the leader does."""

import dataclasses
import functools

from nnvmc.engine.problem import Problem
from nnvmc.errors import Warnings
from nnvmc.report.evaluations import Evaluations
from nnvmc.report.result import package_versions
from nnvmc.report.tensorboard import Events
from nnvmc.run import resume
from nnvmc.runtime import cluster, parallel
from nnvmc.storage.background import BackgroundWriter
from nnvmc.storage.checkpoint import Checkpoint, Header, Stage, write_checkpoint
from nnvmc.storage.checkpoint_folder import CheckpointFolder
from nnvmc.storage.digest import digest
from nnvmc.storage.files import flush_to_disk
from nnvmc.storage.history import append_history, start_history
from nnvmc.types import Params, State
from nnvmc.vmc.step import Metrics


class Journal:
    """The files of a new run, or of the one that `checkpoint` continues."""

    def __init__(
        self,
        problem: Problem,
        checkpoint: Checkpoint | None,
        writer: BackgroundWriter,
        warnings: Warnings,
    ) -> None:
        settings, self._workdir, self._writer = problem.settings, problem.workdir, writer
        self._folder, self._warnings = CheckpointFolder(problem.workdir), warnings
        self._keep, self._baseline = settings.checkpoint.keep, problem.baseline
        self._events = Events(problem.workdir.tensorboard) if settings.run.tensorboard else None
        if checkpoint:
            self.header = resume.continued_header(settings, checkpoint.header)
        else:
            subject = settings.config, problem.molecule, package_versions(), problem.others
            self.header = Header(_new_run_id(problem), "pretrain", 0, *subject)
        self._finished = checkpoint if resume.is_trained(settings, self.header) else None

    @cluster.leader_only
    def open(self) -> None:
        self._folder.claim(self.header.run_id)
        if not self._finished:
            self._retire_results()
        self._workdir.write_config(self.header.config)

    @cluster.leader_only
    def start_history(self, n_steps: int) -> None:
        start_history(self._workdir, n_steps)

    @cluster.leader_only
    def record(self, first_step: int, rows: list[Metrics]) -> None:
        by_step = dict(enumerate(rows, first_step))
        replaced = self.header.replaced_walkers + round(sum(row.replaced for row in rows))
        self.header = dataclasses.replace(self.header, replaced_walkers=replaced)
        append_history(self._workdir.history, by_step)
        if self._events:
            self._events.add(by_step)
        self._writer.check()

    def save(self, stage: Stage, step: int, state: State, wait: bool) -> None:
        """Write a checkpoint in the background. Every process must call this."""
        state = parallel.whole(state)
        warnings = list(dict.fromkeys([*self.header.warnings, *self._warnings.lasting]))
        self.header = dataclasses.replace(self.header, stage=stage, step=step, warnings=warnings)
        if cluster.is_leader():
            self._writer.submit(functools.partial(self._write, self.header), state)
            if wait:
                self._writer.wait()

    @cluster.leader_only
    def withdraw(self, step: int) -> None:
        """Set the training checkpoint of `step` aside, if there is an older one."""
        self._writer.wait()
        if (path := self._folder.path_of("train", step)) in self._folder.paths()[1:]:
            self._workdir.set_aside(path)

    @cluster.leader_only
    def export(self, params: Params) -> None:
        """At the end of the training. An earlier command's parameters keep their precision."""
        if self._events:
            self._events.close()
        trees = {"params": params, "baseline": self._baseline}
        if self._finished:
            arrays = self._finished.archive.arrays
            trees = {key: x for key, x in arrays.items() if key.partition("/")[0] in trees}
        write_checkpoint(self._workdir.export, self.header, trees)

    def _retire_results(self) -> None:
        """The warnings of the run outlive them."""
        lasting = Evaluations.read(self._workdir, self.header.training_steps).run_warnings
        self.header = dataclasses.replace(self.header, warnings=[*self.header.warnings, *lasting])
        self._workdir.retire_result()

    def _write(self, header: Header, state: State) -> None:
        if header.training_steps:  # or a power cut could leave a checkpoint without its rows
            flush_to_disk(self._workdir.history)
        self._folder.save(header, state, self._keep, self._baseline)


def _new_run_id(problem: Problem) -> str:
    """From the first config and the molecules, so that equal runs write equal files."""
    return digest(problem.settings.config | {"workdir": None}, *problem.molecules)
