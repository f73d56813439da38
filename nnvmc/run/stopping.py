"""When a training ends before `train.steps`: at its tolerance, or when its time is up."""

import logging
import math
import time
from collections.abc import Sequence

import jax

from nnvmc.estimates.course import FEWEST_STEPS_TO_JUDGE, WINDOW, Course
from nnvmc.report.units import format_duration, format_millihartree
from nnvmc.run.clock import Clock
from nnvmc.runtime import cluster

_log = logging.getLogger(__name__)

MARGIN = 2.0  # by which the estimate must undercut the tolerance, since it is only an estimate
_OUT_OF_REACH = 2 * 3600.0  # seconds, where no limit is set
_DOUBT = 3  # the factor by which an early forecast may be too long
_PATIENCE = 30.0  # seconds
_GROWTH = 4  # of the steps from one forecast to the next


class Stopping:
    """The tolerance is judged at fixed steps, so a resumed run ends where it would have."""

    def __init__(self, clock: Clock, done: int, joined: int = 0) -> None:
        """The youngest member was added after the step `joined`."""
        self._clock, self._train, self._joined = clock, clock.settings.train, joined
        self._first, self._began, self._next_forecast = done, time.monotonic(), 0
        self._variance = math.nan
        self.remaining: float | None = None  # Ha, at the last look
        self.reached: float | None = None  # the tightest tolerance that holds at this very step
        self.is_late = False
        self._steps_needed = self._steps_in_time = math.inf

    @property
    def is_done(self) -> bool:
        return self.is_late or (self.reached or math.inf) <= (self._train.tolerance or 0)

    @property
    def expected_steps(self) -> int:
        return round(min(self._train.steps, self._steps_needed, self._steps_in_time))

    def advance(self, done: int, variance: float) -> None:
        """Every process must call this, at the same steps."""
        self.reached = None
        self._variance = variance if self.remaining is None else self._variance
        if self._clock.is_running:
            if self._steps_in_time == math.inf and self._clock.is_overrun(self._began):
                _log.info(
                    "The start took %s, so the run will end late: training keeps a third of the "
                    "minutes.",
                    format_duration(self._began - self._clock.started),
                )
            left = self._seconds_left(done)
            self._steps_in_time = done + max(left, 0) / self._step_seconds(done)
            self.is_late = bool(cluster.largest(left <= 0))

    def look(self, done: int, courses: Sequence[Course]) -> None:
        """After `advance`, at a multiple of `WINDOW`. The molecule that is farthest off decides."""
        if not (self._train.tolerance and all(courses)):
            return
        course = max(courses, key=Course.remaining) if courses[1:] else courses[0]
        self.remaining, self._variance = course.remaining(), course.variance
        fewest = self._clock.settings.steps_before_a_verdict(self._train.tolerance)
        fewest += self._joined
        is_due = done >= fewest and min(map(len, courses)) >= FEWEST_STEPS_TO_JUDGE
        if is_due:
            self.reached = max(MARGIN * max(map(Course.steadily_remaining, courses)), math.ulp(0))
        needed = course.steps_to(self._train.tolerance / MARGIN, self.remaining)
        self._steps_needed = max(needed, fewest, done + WINDOW)
        # The steep fall of the first steps makes a forecast too long, so a fast run waits.
        is_time = done >= fewest / 4 or time.monotonic() - self._began > _PATIENCE
        if is_time and done >= self._next_forecast and not self.is_done:
            self._next_forecast = _GROWTH * done
            _log.info("%s", self._forecast(done, self._train.tolerance, self.remaining))

    def _step_seconds(self, done: int) -> float:
        return max(time.monotonic() - self._began, 1e-9) / (done - self._first)

    def _seconds_left(self, done: int) -> float:
        ends = self._clock.training_ends(self._began, self._step_seconds(done), self._variance)
        return ends - time.monotonic()

    def _forecast(self, done: int, tolerance: float, remaining: float) -> str:
        step_seconds, goal = self._step_seconds(done), format_millihartree(tolerance)
        training = (self._steps_needed - done) * step_seconds
        last_variance = self._variance * min(1, tolerance / MARGIN / max(remaining, 1e-12))
        total = training + self._clock.evaluation_seconds(step_seconds, last_variance)
        forecast = f"Forecast at step {done}: {goal} needs about {format_duration(total)} more."
        if self._clock.is_running and self._steps_needed > _DOUBT * self._steps_in_time:
            return f"{forecast} That is out of reach in {self._train.minutes:g} minutes."
        if self._steps_needed > self._train.steps:
            forecast += f" It will stop before that, at train.steps={self._train.steps}."
        if total > _OUT_OF_REACH and jax.default_backend() == "cpu":
            forecast += (
                " That is out of reach on this CPU: use a GPU, loosen the tolerance, or set a "
                "number of minutes. Ctrl-C saves the run."
            )
        return forecast
