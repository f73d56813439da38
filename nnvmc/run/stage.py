"""A stage that can be interrupted: stretches of steps, with a checkpoint after each."""

import contextlib
import logging
from typing import Any, Protocol

from nnvmc.engine.loop import Loop
from nnvmc.report.progress import Progress
from nnvmc.runtime.signals import deferred_signals
from nnvmc.types import State

_log = logging.getLogger(__name__)


class Monitor(Protocol):
    """The host's part in a stage."""

    stage: str
    has_failed: bool  # the stage then ends, without a checkpoint

    def record(self, first_step: int, outputs: list[Any]) -> None:
        """Take the outputs of consecutive steps."""

    def describe(self) -> str:
        """The state of things, for the progress line."""

    def save(self, step: int, state: State, is_last: bool) -> None:
        """Write a checkpoint. The last one must be on the disk on returning."""


def advance(loop: Loop, state: State, n_steps: int, every: int, monitor: Monitor) -> State:
    """Run up to step `n_steps`. Ctrl-C and SIGTERM take effect once the work is saved."""
    done = int(state.step)

    def consume(outputs: list[Any]) -> None:
        nonlocal done
        monitor.record(done + 1, outputs)
        done += len(outputs)
        progress.update(done)

    def should_stop() -> bool:
        return monitor.has_failed or interrupted()

    with deferred_signals() as interrupted:
        progress = Progress(monitor.stage, done, n_steps, monitor.describe)
        is_last = done >= n_steps
        with contextlib.closing(progress):
            while not is_last:
                stretch = min(n_steps - done, every - done % every)
                state = loop.run(state, stretch, consume, should_stop)
                if monitor.has_failed:
                    return state
                is_last = done == n_steps or interrupted()
                monitor.save(done, state, is_last)
        if done < n_steps:
            _log.info("Stopped and saved at step %d. The same command resumes.", done)
    return state
