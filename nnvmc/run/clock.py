"""`train.minutes`: the wall time of a run over all its commands, the evaluation included."""

import dataclasses
import math
import time
from collections.abc import Sequence

import jax

from nnvmc.config.schema import Settings
from nnvmc.systems.molecule import Molecule

FEWEST_EVALUATION_STEPS = 200  # before an error bar is believed

_LEAST_FOR_TRAINING = 1 / 3  # of the time, however long the start took
_LEAST_FOR_EVALUATION, _MOST_FOR_EVALUATION = 0.05, 0.25
# Autocorrelation and heavy tails, over the variance's median. Much of both is the cores'.
_INEFFICIENCY, _INEFFICIENCY_WITHOUT_CORES = 4.0, 2.0
# The evaluation's, relative to the training's. On a GPU it gives up half precision.
_COST_OF_A_STEP = {"cpu": 0.8, "gpu": 2.0}
_SECONDS_TO_CONCLUDE = 3.0


@dataclasses.dataclass
class Clock:
    settings: Settings
    molecules: Sequence[Molecule]
    started: float  # this command, by `time.monotonic`
    spent: float = 0.0  # minutes, by earlier commands

    @property
    def is_running(self) -> bool:
        return self.settings.train.minutes is not None

    def minutes(self) -> float:
        """Spent so far. Without a limit none are counted, so that equal runs write equal files."""
        return self.spent + self.is_running * (time.monotonic() - self.started) / 60

    def training_ends(self, began: float, step_seconds: float, variance: float) -> float:
        """The latest time that leaves the evaluation enough. Infinite without a limit."""
        if not self.is_running:
            return math.inf
        needed = self.evaluation_seconds(step_seconds, variance)
        kept = min(needed, _MOST_FOR_EVALUATION * self._seconds) + _SECONDS_TO_CONCLUDE
        return max(self.started + self._seconds - kept, began + _LEAST_FOR_TRAINING * self._seconds)

    def is_overrun(self, began: float) -> bool:
        """Whether a training that `began` then cannot have its least share within the limit."""
        return began - self.started > (1 - _LEAST_FOR_TRAINING) * self._seconds

    def evaluation_ends(self, members_left: int) -> float:
        """For the member whose evaluation begins now."""
        now = time.monotonic()
        left = self.started + self._seconds - _SECONDS_TO_CONCLUDE - now
        return now + max(left, _LEAST_FOR_EVALUATION * self._seconds) / members_left

    def evaluation_seconds(self, step_seconds: float, variance: float) -> float:
        """Expected, from the time of a training step."""
        evaluate, n_steps = self.settings.evaluate, math.inf
        if evaluate.error and math.isfinite(variance):
            samples = self._inefficiency * variance / evaluate.error**2
            n_steps = max(samples / self.settings.sampler.walkers, FEWEST_EVALUATION_STEPS)
        cost = _COST_OF_A_STEP.get(jax.default_backend(), 1)
        return min(n_steps, evaluate.steps) * step_seconds * cost

    @property
    def _inefficiency(self) -> float:
        has_cores = any({*x.symbols} - {"H", "He", *x.ecp_elements} for x in self.molecules)
        is_valence = any(x.ecp_elements for x in self.molecules) and not has_cores
        return _INEFFICIENCY_WITHOUT_CORES if is_valence else _INEFFICIENCY

    @property
    def _seconds(self) -> float:
        """This command's. One that only evaluates gets the evaluation's share again."""
        minutes = self.settings.train.minutes or math.inf
        return 60 * (
            minutes - self.spent if minutes > self.spent else _MOST_FOR_EVALUATION * minutes
        )
