"""What a joint run writes and shows while it trains: as any run, and also for each molecule."""

import collections
import statistics
from typing import Any

import numpy as np

from nnvmc.engine.packed import Plan
from nnvmc.errors import Warnings
from nnvmc.run.journal import Journal
from nnvmc.run.training import TrainingMonitor
from nnvmc.runtime import cluster
from nnvmc.storage.background import BackgroundWriter
from nnvmc.storage.checkpoint import Checkpoint, Header
from nnvmc.storage.files import flush_to_disk
from nnvmc.storage.history import append_history, start_history
from nnvmc.types import State
from nnvmc.vmc.step import Metrics

_RECENT_VISITS = 32


class JointJournal(Journal):
    def __init__(
        self,
        plan: Plan,
        checkpoint: Checkpoint | None,
        writer: BackgroundWriter,
        warnings: Warnings,
    ) -> None:
        super().__init__(plan.problem, checkpoint, writer, warnings)
        self._plan = plan
        self._members = [self._workdir.of_system(i) for i in range(len(plan.names))]

    def _retire_results(self) -> None:
        super()._retire_results()
        for workdir in self._members:
            workdir.retire_result()

    @cluster.leader_only
    def start_history(self, n_steps: int) -> None:
        super().start_history(n_steps)
        for workdir in self._members:
            workdir.create()
            start_history(workdir, n_steps, has_gaps=True)

    @cluster.leader_only
    def record_visits(self, visits: dict[int, dict[int, Metrics]]) -> None:
        """Rows by molecule, and then by step."""
        for index, rows in visits.items():
            append_history(self._members[index].history, rows)
            if self._events:
                self._events.add(rows, f"{self._plan.names[index]}/")

    def _write(self, header: Header, state: State) -> None:
        for workdir in self._members if header.step else ():
            flush_to_disk(workdir.history)
        # By molecule and without padding, so that a checkpoint does not depend on the packing.
        walkers: Any = self._plan.unstack(state.walkers)
        super()._write(header, state._replace(walkers=walkers))


class JointMonitor(TrainingMonitor):
    """A step's output is (metrics, places). `train.csv` gets the mean over its molecules."""

    def __init__(self, plan: Plan, journal: JointJournal, n_steps: int) -> None:
        super().__init__(journal, n_steps)
        self._plan, self._record_visits = plan, journal.record_visits
        self._energies: dict[int, collections.deque] = collections.defaultdict(
            lambda: collections.deque(maxlen=_RECENT_VISITS)
        )

    def record(self, first_step: int, outputs: list[Any]) -> None:
        visits: dict[int, dict[int, Metrics]] = collections.defaultdict(dict)
        means = []
        for step, output in enumerate(outputs, first_step):
            members = self._plan.batches[self._plan.batch_at(step - 1)].members
            with np.errstate(invalid="ignore"):  # of a step that was skipped
                mean = Metrics(*output[:, : len(members)].mean(1))
            means.append(np.array(mean._replace(replaced=mean.replaced * len(members))))
            for index, column in zip(members, output.T, strict=False):
                row = visits[index][step] = Metrics(*column.tolist())
                if not row.skipped:
                    self._energies[index].append(row.energy)
        self._record_visits(visits)
        super().record(first_step, means)

    def describe(self) -> str:
        if len(self._energies) < len(self._plan.names):
            return f"{len(self._energies)} of {len(self._plan.names)} molecules seen"
        mean = statistics.fmean(map(statistics.fmean, self._energies.values()))
        return f"mean of all molecules {mean:.4f} Ha"
