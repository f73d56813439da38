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
from nnvmc.estimates.course import WINDOW, Course
from nnvmc.reblocking import reblock
from nnvmc.report.result import format_energy
from nnvmc.report.units import format_millihartree
from nnvmc.run.journal import Journal
from nnvmc.run.stage import Stage
from nnvmc.run.stopping import Stopping
from nnvmc.runtime import parallel
from nnvmc.types import State
from nnvmc.vmc.step import Metrics

RECENT_STEPS = 256  # behind the energy that is shown
_MOST_SKIPS_IN_A_ROW = 20


class Training(Stage[State, np.ndarray]):
    name = "train"
    look_every = WINDOW
    calm_step: int | None = None  # set if it ends because it turned unstable after that step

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
        self._joined = max(member.joined for member in members)
        self._stopping = Stopping(journal.clock, self.done, self._joined)
        self._courses = journal.courses()
        self._may_roll_back = (
            len(ensemble.molecules) == 1 and journal.header.rollbacks < settings.train.rollbacks
        )

    def advance(self, state: State) -> State:
        state = super().advance(self._loop.park(state))
        if self.has_failed and self.calm_step is None:
            if not (self._may_roll_back and self._is_ruined):
                raise self._failure(state)
            self.calm_step = max(min(self._skipped) - 2, self._joined)
        return state

    def is_done(self) -> bool:
        return super().is_done() or self._stopping.is_done

    def expected_steps(self) -> int:
        return self._stopping.expected_steps

    def record(self, outputs: list[np.ndarray]) -> None:
        rows: dict[int, Metrics] = {}
        visits: dict[int, dict[int, Metrics]] = collections.defaultdict(dict)
        for step, output in enumerate(outputs, self.done + 1):
            members, columns = self._ensemble.visits(step, output)
            with np.errstate(invalid="ignore"):  # of a step that was skipped
                row = rows[step] = self._ensemble.summary(columns)
            for index, column in zip(members, columns.T, strict=True):
                visits[index][step] = Metrics(*column.tolist())
                self._recent[index].extend([] if row.skipped else [visits[index][step].energy])
            if not self.has_failed:
                self._skipped = self._skipped | {step: row} if row.skipped else {}
                self.has_failed = len(self._skipped) == self._most_skips
        self._journal.record(rows, visits)
        for index, own in visits.items():
            sound = [(step, x.energy, x.variance) for step, x in own.items() if not x.skipped]
            self._courses[index] = self._courses[index].extended(sound)
        self._stopping.advance(step, row.variance)
        if step % WINDOW == 0 and not self.has_failed:
            self._look(step)

    def _look(self, step: int) -> None:
        if self._may_roll_back:
            steps = [x for x in map(Course.last_calm_step, self._courses) if x is not None]
            self.calm_step = max(min(steps), self._joined) if steps else None
            self.has_failed = self.calm_step is not None
        if not self.has_failed:
            self._stopping.look(step, self._courses)

    def describe(self) -> str:
        if not all(self._recent):
            return "no finite step yet" if self._ensemble.is_single else "not all members seen"
        if self._ensemble.is_single:
            blocks = reblock(list(self._recent[0]))
            remaining = self._stopping.remaining
            distance = "" if remaining is None else f", {format_millihartree(remaining)} to go"
            return format_energy(blocks.mean, blocks.error) + distance
        return self._ensemble.describe_energies([*map(statistics.fmean, self._recent)])

    def save(self, state: State, is_last: bool) -> None:
        # Checkpoints of a run that is failing would push the good ones out.
        if is_last or not self._skipped:
            ending = self._stopping.reached, self._stopping.is_late
            self._journal.save("train", self.done, state, is_last, *ending)

    @property
    def _has_energies(self) -> bool:
        return any(math.isfinite(row.energy) for row in self._skipped.values())

    @property
    def _is_ruined(self) -> bool:
        """By an update that was itself finite."""
        return any(self._recent) and not self._has_energies

    def _failure(self, state: State) -> RunError:
        has_energies, is_ruined = self._has_energies, self._is_ruined
        if is_ruined:
            self._journal.withdraw(min(self._skipped) - 1)
        params = jax.device_get(parallel.whole(state.params))
        for i, walkers in enumerate(self._ensemble.walkers(state)):
            member, own = self._ensemble.members[i], self._ensemble.of_member(params, i)
            if fault := failures.fault_of_psi(member, own, walkers, not has_energies):
                break
        return RunError(
            f"{self._most_skips} updates in a row were not finite, from step {min(self._skipped)}. "
            f"{failures.explain_training(member, fault, is_ruined)} The last good checkpoint is "
            "kept, and the same command resumes from there."
        )
