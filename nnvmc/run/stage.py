"""A stage of a run: stretches of steps, with a checkpoint after each, until it is done."""

import abc
import contextlib
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

from nnvmc.report.progress import Progress
from nnvmc.runtime import cluster
from nnvmc.runtime.signals import deferred_signals

_log = logging.getLogger(__name__)

S = TypeVar("S")  # the state
Output = TypeVar("Output")  # of one step, on the host

Steps = Callable[[S, int, Callable[[list[Output]], None], Callable[[], bool]], S]
"""As `Loop.run`."""


class Stage(abc.ABC, Generic[S, Output]):
    name: str
    has_failed = False  # the stage then ends, without a checkpoint
    look_every: int | None = None  # the steps at whose multiples it can end exactly

    def __init__(self, steps: Steps[S, Output], done: int, n_steps: int, every: int | None) -> None:
        """`every` is the number of steps between checkpoints, or None for no checkpoints."""
        self._steps, self.done, self.n_steps, self._every = steps, done, n_steps, every

    @abc.abstractmethod
    def record(self, outputs: list[Output]) -> None:
        """Take the outputs of the steps that follow those `done`."""

    @abc.abstractmethod
    def describe(self) -> str:
        """The state of things, for the progress line."""

    def save(self, state: S, is_last: bool) -> None:
        """Write a checkpoint. The last one must be on the disk on returning."""

    def is_done(self) -> bool:
        """The stopping rule. If it holds in one process, all stop."""
        return self.has_failed or self.done >= self.n_steps

    def expected_steps(self) -> int:
        return self.n_steps

    def advance(self, state: S) -> S:
        """Run until it is done. Ctrl-C and SIGTERM take effect once the work is saved."""
        progress = Progress(self.name, self.done, self.n_steps, self.describe)
        every = self._every or self.n_steps

        def consume(outputs: list[Output]) -> None:
            self.record(outputs)
            self.done += len(outputs)
            progress.update(self.done, self.done if self.is_done() else self.expected_steps())

        def should_stop() -> bool:
            return bool(cluster.largest(self.is_done())) or interrupted()

        with deferred_signals() as interrupted:
            is_last = self.is_done()
            with contextlib.closing(progress):
                while not is_last:
                    stops = (n - self.done % n for n in (every, self.look_every or every))
                    stretch = min(self.n_steps - self.done, *stops)
                    state = self._steps(state, stretch, consume, should_stop)
                    is_last = should_stop()
                    if not self.has_failed and (is_last or self.done % every == 0):
                        self.save(state, is_last)
            if self._every and not self.is_done():
                _log.info("Stopped and saved at step %d. The same command resumes.", self.done)
        return state
