"""The stage in which a population for each time step takes its turn."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnvmc.config.schema import DmcSettings
from nnvmc.diffusion.estimate import SHORTEST, Fit, Run
from nnvmc.diffusion.step import Figures
from nnvmc.engine.loop import Loop
from nnvmc.report.result import format_energy
from nnvmc.run.stage import Stage
from nnvmc.runtime import cluster
from nnvmc.types import State

FEWEST_STEPS = 16  # of each time step, for any error bar at all

_LOOK_EVERY = 1000
_LOOKS = 64  # and then half as many for each doubling: at most 3% more steps than are needed
_NO_LIMIT = 10**9
_FAVOUR = 1.5  # steps in proportion to tau^-1.5 give the best intercept (Lee et al., 2011)


def _is_look(done: int) -> bool:
    """Whether to fit after so many steps. A fit reads them all, so a long series has fewer."""
    return done % (_LOOK_EVERY << (done // _LOOK_EVERY // _LOOKS).bit_length()) == 0


class Turns:
    """All populations equilibrate first. Which goes next depends on the counts of steps alone."""

    def __init__(self, taus: Sequence[float], equilibration: float) -> None:
        self.taus, self.settling = taus, [math.ceil(equilibration / tau) for tau in taus]
        self._shares = [(taus[0] / tau) ** _FAVOUR for tau in taus]

    def next(self, counts: Sequence[int]) -> int:
        def progress(k: int) -> tuple[bool, float]:
            measured = counts[k] - self.settling[k]
            return measured >= FEWEST_STEPS, measured / self._shares[k] if measured >= 0 else -k - 1

        return min(range(len(counts)), key=progress)

    def total(self, n_steps: float) -> int:
        """Of all populations, when the first has measured `n_steps`."""
        each = (max(math.ceil(n_steps * share), FEWEST_STEPS) for share in self._shares)
        return sum(self.settling) + sum(each)


class _InTurn(Loop):
    """Its state is a list of each population's."""

    def __init__(self, loop: Loop, turns: Turns, counts: Sequence[int]) -> None:
        self._loop, self._turns, self._counts = loop, turns, list(counts)

    def __call__(self, states: Any) -> tuple[Any, Any]:
        k, states = self._turns.next(self._counts), list(states)
        self._counts[k] += 1
        states[k], figures = self._loop(states[k])
        return states, figures


class Diffusing(Stage[Any, np.ndarray]):
    """It ends after `dmc.steps`, or else at `dmc.error`; and when `dmc.minutes` are up."""

    name, look_every = "dmc", _LOOK_EVERY

    def __init__(
        self,
        loop: Loop,
        turns: Turns,
        series: Sequence[np.ndarray],
        limits: DmcSettings,
        deadline: float,
        every: int,
        write: Callable[[Sequence[State], Sequence[np.ndarray]], None],
    ) -> None:
        """It goes on from each population's `series`, until the `deadline` of `time.monotonic`."""
        self._series, self._turns, self._write = list(series), turns, write
        self._new_rows: list[list[np.ndarray]] = [[] for _ in series]
        counts = self._counts
        n_steps = turns.total(limits.steps or _NO_LIMIT)
        super().__init__(_InTurn(loop, turns, counts).run, sum(counts), n_steps, every)
        self._goal, self._deadline = None if limits.steps else limits.error, deadline
        self._expected = n_steps if limits.steps else turns.total(SHORTEST / turns.taus[0])
        self._first, self._began = self.done, time.monotonic()
        self._fit: Fit | None = None
        self._is_precise = False
        self._look(self.done)

    @property
    def _counts(self) -> list[int]:
        return [len(x) + len(rows) for x, rows in zip(self._series, self._new_rows, strict=True)]

    @property
    def series(self) -> list[np.ndarray]:
        """Each population's (steps, figures). A row is stacked only once."""
        for k, rows in enumerate(self._new_rows):
            if rows:
                self._series[k] = np.vstack([self._series[k].astype(rows[0].dtype), *rows])
                rows.clear()
        return list(self._series)

    def runs(self) -> list[Run]:
        return [*map(Run.of, self._turns.taus, self.series, self._turns.settling)]

    def record(self, outputs: list[np.ndarray]) -> None:
        for output in outputs:
            self._new_rows[self._turns.next(self._counts)].append(output)
            self._last = Figures(*output.tolist())
            self.has_failed |= not np.isfinite(output).all()
        self._look(self.done + len(outputs))

    def _look(self, done: int) -> None:
        has_begun = done >= self._turns.total(0) and not self.has_failed
        self._is_late = has_begun and bool(cluster.largest(time.monotonic() > self._deadline))
        self._is_precise = False
        if has_begun and _is_look(done):
            runs = self.runs()
            self._fit, measured = Fit.of(runs), runs[0].steps
            if self._goal:
                needed = max(
                    measured * (self._fit.error / self._goal) ** 2, SHORTEST / runs[0].time_step
                )
                self._is_precise, self._expected = needed <= measured, self._turns.total(needed)

    def is_done(self) -> bool:
        return super().is_done() or self._is_precise or self._is_late

    def expected_steps(self) -> int:
        now = time.monotonic()
        pace = max(self.done - self._first, 1) / max(now - self._began, 1e-9)
        in_time = max(self.done + pace * (self._deadline - now), self._turns.total(0))
        return round(min(self._expected, in_time))

    def describe(self) -> str:
        if self._fit:
            return format_energy(self._fit.energy, self._fit.error)
        return f"{self._last.reference:.4f} Ha, acceptance {self._last.acceptance:.3f}"

    def save(self, state: Sequence[State], is_last: bool) -> None:
        self._write(state, self.series)
