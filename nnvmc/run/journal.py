"""What a training run writes as it goes. In a cluster, only the leader does."""

import dataclasses
import functools
import logging
import math
from collections.abc import Mapping
from typing import cast

from nnvmc.engine.ensemble import Ensemble
from nnvmc.errors import RunError, Warnings
from nnvmc.estimates.course import Course
from nnvmc.report.evaluations import Evaluations
from nnvmc.report.result import package_versions
from nnvmc.report.tensorboard import Events
from nnvmc.run import resume
from nnvmc.run.clock import Clock
from nnvmc.runtime import cluster, parallel
from nnvmc.storage.background import BackgroundWriter
from nnvmc.storage.checkpoint import Checkpoint, Header, StageName, write_checkpoint
from nnvmc.storage.checkpoint_folder import CheckpointFolder
from nnvmc.storage.digest import digest
from nnvmc.storage.files import atomic_write, flush_to_disk
from nnvmc.storage.history import append_history, read_history, start_history
from nnvmc.types import Params, State, Walkers
from nnvmc.vmc.step import Metrics

_log = logging.getLogger(__name__)

_NEARLY = 0.9

Rows = Mapping[int, Metrics]  # by step


class Journal:
    """The files of a new run, or of the one that `checkpoint` continues."""

    def __init__(
        self,
        ensemble: Ensemble,
        checkpoint: Checkpoint | None,
        writer: BackgroundWriter,
        warnings: Warnings,
        started: float,
    ) -> None:
        """The command `started` then, by `time.monotonic`."""
        settings, (first, *others) = ensemble.problem.settings, ensemble.molecules
        members = ensemble.members
        self._ensemble, self._workdir, self._writer = ensemble, ensemble.problem.workdir, writer
        self._folder, self._warnings = CheckpointFolder(self._workdir), warnings
        self._members = [] if ensemble.is_single else [*map(ensemble.folder, range(len(members)))]
        self._events = Events(self._workdir.tensorboard) if settings.run.tensorboard else None
        if checkpoint:
            _log.info("Resuming from %s.", checkpoint.archive.path)
            self.header = resume.continued_header(settings, checkpoint.header)
        else:  # so that equal runs write equal files
            run_id = digest(settings.config | {"workdir": None}, *ensemble.molecules)
            subject = settings.config, first, package_versions(), tuple(others)
            self.header = Header(run_id, "pretrain", 0, *subject)
        if resume.is_extended(settings, self.header):
            joined = [member.joined for member in members]
            self.header = dataclasses.replace(self.header, joined=joined, reached=None, rollbacks=0)
        self._finished = checkpoint if resume.is_trained(settings, self.header) else None
        self.clock = Clock(settings, ensemble.molecules, started, self.header.minutes)

    @cluster.leader_only
    def open(self) -> None:
        self._folder.claim(self.header.run_id)
        if not self._finished:  # the results are out of date, but the run's warnings are not
            self._warnings.lasting += Evaluations.read(self._workdir, self.header.step).run_warnings
            for workdir in (self._workdir, *self._members):
                workdir.retire_result()
        self._workdir.write_config(self.header.config)

    @cluster.leader_only
    def start_history(self) -> None:
        start_history(self._workdir, self.header.step)
        for workdir in self._members:
            workdir.create()
            if workdir is self._members[0] and self.header.joined and not workdir.history.exists():
                with atomic_write(workdir.history) as file:  # so far it was the only state
                    file.write(self._workdir.history.read_bytes())
            start_history(workdir, self.header.step, has_gaps=True)

    def courses(self) -> list[Course]:
        """Each member's, so far. Every process must call this."""
        folders = self._members or [self._workdir]
        histories = cluster.from_leader(lambda: [read_history(x.history) for x in folders])
        pairs = zip(histories, self._ensemble.members, strict=True)
        return [
            Course.of(x, self.header.step, own.molecule.stiffness, own.settings.train.accuracy)
            for x, own in pairs
        ]

    @cluster.leader_only
    def record(self, rows: Rows, visits: Mapping[int, Rows]) -> None:
        """The run's own rows, and each member's."""
        replaced = sum(row.replaced for own in visits.values() for row in own.values())
        replaced = self.header.replaced_walkers + round(replaced)
        self.header = dataclasses.replace(self.header, replaced_walkers=replaced)
        tables = [
            (self._members[i], f"{self._ensemble.subject(i)}/", x)
            for i, x in visits.items()
            if self._members
        ]
        for workdir, prefix, table in [*tables, (self._workdir, "", rows)]:
            append_history(workdir.history, table)
            if self._events:
                self._events.add(table, prefix)
        self._writer.check()

    def save(
        self,
        stage: StageName,
        step: int,
        state: State,
        wait: bool,
        reached: float | None = None,
        is_late: bool = False,
    ) -> None:
        """Write a checkpoint in the background. Every process must call this.

        A training that `is_late` leaves the rest of its minutes to the evaluation.
        """
        state = parallel.whole(state)
        warnings = list(dict.fromkeys([*self.header.warnings, *self._warnings.lasting]))
        # A start that took all the minutes must not count as a finished training.
        limit = self.clock.settings.train.minutes or math.inf
        minutes = (
            limit if is_late else min(self.clock.minutes(), max(_NEARLY * limit, self.clock.spent))
        )
        self.header = dataclasses.replace(
            self.header, stage=stage, step=step, warnings=warnings, reached=reached, minutes=minutes
        )
        if cluster.is_leader():
            self._writer.submit(functools.partial(self._write, self.header), state)
            if wait:
                self._writer.wait()

    def rewind(self, step: int) -> Checkpoint:
        """Make a checkpoint of `step` or before the newest. Every process must call this."""

        def find() -> Checkpoint:
            self._writer.wait()
            if not (found := self._folder.sound_before(step)):
                raise RunError(
                    f"The training turned unstable, and {self._workdir.checkpoints} holds nothing "
                    "to go back to. Start again, with a lower optimizer.learning_rate."
                )
            self._folder.clear_after(found.archive.path)
            return found

        checkpoint = cast(Checkpoint, resume.from_leader(find))
        then = checkpoint.header
        self.header = dataclasses.replace(
            self.header,
            step=then.step,
            replaced_walkers=then.replaced_walkers,
            rollbacks=self.header.rollbacks + 1,
        )
        return checkpoint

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
        trees: dict[str, object] = {"params": params, "baseline": self._ensemble.baseline}
        if self._finished:
            arrays = self._finished.archive.arrays
            trees = {key: x for key, x in arrays.items() if key.partition("/")[0] in trees}
        write_checkpoint(self._workdir.export, self.header, trees)

    def _write(self, header: Header, state: State) -> None:
        # Or a power cut could leave a checkpoint without its rows.
        for workdir in (self._workdir, *self._members) if header.training_steps else ():
            if workdir.history.exists():  # a state that has just been added has none
                flush_to_disk(workdir.history)
        if self._members:  # by molecule, so that a checkpoint does not depend on the packing
            state = state._replace(walkers=cast(Walkers, self._ensemble.walkers(state)))
        keep = self._ensemble.problem.settings.checkpoint.keep
        self._folder.save(header, state, keep, self._ensemble.baseline)
