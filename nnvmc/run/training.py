"""The stage that lowers the energy."""

import collections
import math
import statistics

import jax
import numpy as np

from nnvmc.engine import failures
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.loop import Loop
from nnvmc.errors import RunError
from nnvmc.reblocking import reblock
from nnvmc.report.result import format_energy
from nnvmc.run.journal import Journal
from nnvmc.run.stage import Stage
from nnvmc.runtime import parallel
from nnvmc.types import State
from nnvmc.vmc.step import Metrics

RECENT_STEPS = 256  # behind the energy that is shown
_MOST_SKIPS_IN_A_ROW = 20


class Training(Stage[State, np.ndarray]):
    name = "train"

    def __init__(self, ensemble: Ensemble, loop: Loop, journal: Journal) -> None:
        settings, members = ensemble.problem.settings, ensemble.members
        super().__init__(
            loop.run, journal.header.step, settings.train.steps, settings.checkpoint.every
        )
        self._ensemble, self._loop, self._journal = ensemble, loop, journal
        self._most_skips = min(_MOST_SKIPS_IN_A_ROW, max(self.n_steps, 2))
        length = max(RECENT_STEPS // len(members), 32)
        self._recent = [collections.deque[float](maxlen=length) for _ in members]
        self._skipped: dict[int, Metrics] = {}  # by step, since the last update that was applied

    def advance(self, state: State) -> State:
        state = super().advance(self._loop.park(state))
        if self.has_failed:
            raise self._failure(state)
        return state

    def record(self, outputs: list[np.ndarray]) -> None:
        """The run's own row is the mean over the members of its step."""
        rows: dict[int, Metrics] = {}
        visits: dict[int, dict[int, Metrics]] = collections.defaultdict(dict)
        for step, output in enumerate(outputs, self.done + 1):
            members, columns = self._ensemble.visits(step, output)
            with np.errstate(invalid="ignore"):  # of a step that was skipped
                row = rows[step] = Metrics(*columns.mean(1).tolist())
            for index, column in zip(members, columns.T, strict=True):
                visits[index][step] = Metrics(*column.tolist())
                self._recent[index].extend([] if row.skipped else [visits[index][step].energy])
            if not self.has_failed:
                self._skipped = self._skipped | {step: row} if row.skipped else {}
                self.has_failed = len(self._skipped) == self._most_skips
        self._journal.record(rows, visits)

    def describe(self) -> str:
        if not all(self._recent):
            return "no finite step yet" if self._ensemble.is_single else "not all molecules seen"
        if self._ensemble.is_single:
            blocks = reblock(list(self._recent[0]))
            return format_energy(blocks.mean, blocks.error)
        return (
            f"mean of all molecules {statistics.fmean(map(statistics.fmean, self._recent)):.4f} Ha"
        )

    def save(self, state: State, is_last: bool) -> None:
        # Checkpoints of a run that is failing would push the good ones out.
        if is_last or not self._skipped:
            self._journal.save("train", self.done, state, wait=is_last)

    def _failure(self, state: State) -> RunError:
        has_energies = any(math.isfinite(row.energy) for row in self._skipped.values())
        is_ruined = any(self._recent) and not has_energies  # by an update that was itself finite
        if is_ruined:
            self._journal.withdraw(min(self._skipped) - 1)
        params = jax.device_get(parallel.whole(state.params))
        for member, walkers in zip(
            self._ensemble.members, self._ensemble.walkers(state), strict=True
        ):
            if fault := failures.fault_of_psi(member, params, walkers, not has_energies):
                break
        return RunError(
            f"{self._most_skips} updates in a row were not finite, from step {min(self._skipped)}. "
            f"{failures.explain_training(member, fault, is_ruined)} The last good checkpoint is "
            "kept, and the same command resumes from there."
        )
