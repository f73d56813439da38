"""Compiling in the background. XLA needs no Python, so the host can trace the next program."""

import concurrent.futures
import functools
import os

from jax.stages import Compiled, Lowered

from nnvmc.runtime import cluster

_MOST_AT_ONCE = 4  # each takes up to a GB of the host's memory


class Program:
    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered
        self._job = _pool().submit(lowered.compile)
        if not cluster.is_alone():  # processes may tune a program together, so all keep one order
            self._job.result()

    @functools.cached_property
    def compiled(self) -> Compiled:
        """Waits for it."""
        return self._job.result()


@functools.cache
def _pool() -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(min(_MOST_AT_ONCE, os.cpu_count() or 1))
