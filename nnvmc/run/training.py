"""The host's watch over pre-training and training: record, describe, save, and stop in time."""

import collections
import math
from collections.abc import Iterable
from typing import Any

from nnvmc.engine import failures
from nnvmc.engine.problem import Problem
from nnvmc.errors import RunError
from nnvmc.reblocking import reblock
from nnvmc.report.result import format_energy
from nnvmc.run.journal import Journal
from nnvmc.types import State
from nnvmc.vmc.step import Metrics

RECENT_STEPS = 256  # behind the energy that is shown while training
_MOST_SKIPS_IN_A_ROW = 20


class PretrainingMonitor:
    stage = "pretrain"
    has_failed = False

    def __init__(self, journal: Journal) -> None:
        self._journal, self._loss = journal, math.nan

    def record(self, first_step: int, outputs: list[Any]) -> None:
        self._loss = float(outputs[-1])
        self.has_failed |= not math.isfinite(self._loss)

    def describe(self) -> str:
        return f"loss {self._loss:.2e}"

    def save(self, step: int, state: State, is_last: bool) -> None:
        self._journal.save("pretrain", step, state, wait=is_last)


class TrainingMonitor:
    stage = "train"
    has_failed = False

    def __init__(self, journal: Journal, n_steps: int) -> None:
        self._journal = journal
        self._most_skips = min(_MOST_SKIPS_IN_A_ROW, max(n_steps, 2))
        self._recent: collections.deque[float] = collections.deque(maxlen=RECENT_STEPS)
        self._skipped: list[Metrics] = []  # since the last update that was applied

    def record(self, first_step: int, outputs: list[Any]) -> None:
        rows = [Metrics(*output.tolist()) for output in outputs]
        self._journal.record(first_step, rows)
        for step, row in enumerate(rows, first_step):
            if self.has_failed:
                return
            if row.skipped:
                self._skipped.append(row)
            else:
                self._skipped.clear()
                self._recent.append(row.energy)
            self._last_update = step - len(self._skipped)
            self.has_failed = len(self._skipped) == self._most_skips

    def describe(self) -> str:
        if not self._recent:
            return "no finite step yet"
        blocks = reblock(list(self._recent))
        return format_energy(blocks.mean, blocks.error)

    def save(self, step: int, state: State, is_last: bool) -> None:
        # Checkpoints of a run that is failing would push the good ones out.
        if is_last or not self._skipped:
            self._journal.save("train", step, state, wait=is_last)

    def failure(self, members: Iterable[tuple[Problem, State]]) -> RunError:
        """Why it `has_failed`, from each molecule's last state."""
        has_energies = any(math.isfinite(row.energy) for row in self._skipped)
        is_ruined = bool(self._recent) and not has_energies  # by an update that was itself finite
        if is_ruined:
            self._journal.withdraw(self._last_update)
        for problem, state in members:
            if fault := failures.fault_of_psi(problem, state, not has_energies):
                break
        return RunError(
            f"{self._most_skips} updates in a row were not finite, from step "
            f"{self._last_update + 1}. {failures.explain_training(problem, fault, is_ruined)} "
            "The last good checkpoint is kept, and the same command resumes from there."
        )
