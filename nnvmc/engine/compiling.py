"""Compiling in the background, while the host traces the next program.

XLA needs no Python, and lowering mostly waits for the kernels.
"""

import concurrent.futures
import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator

import jax
from jax.stages import Compiled, Lowered

from nnvmc.errors import RunError
from nnvmc.runtime import cluster

_MOST_AT_ONCE = 4  # each takes up to a GB of the host's memory
_SCOPED = "enable_x64", "default_matmul_precision"  # which a new thread would not inherit
_jobs: weakref.WeakSet[concurrent.futures.Future] = weakref.WeakSet()


class Program:
    def __init__(self, lower: Callable[[], Lowered]) -> None:
        x64, products = (jax.config.values[f"jax_{name}"] for name in _SCOPED)

        def build() -> tuple[Lowered, Compiled]:
            with jax.enable_x64(x64), jax.default_matmul_precision(products):
                lowered = lower()
                return lowered, lowered.compile()

        self._job = _pool().submit(build)
        _jobs.add(self._job)
        if not cluster.is_alone():  # processes may tune a program together, so all keep one order
            self._job.result()

    @property
    def lowered(self) -> Lowered:
        return self._job.result()[0]

    @functools.cached_property
    def compiled(self) -> Compiled:
        """Waits for it."""
        return self._job.result()[1]


@contextlib.contextmanager
def ended_before_a_failure() -> Iterator[None]:
    """So that its message comes last. On a full disk, JAX warns of each program not cached."""
    try:
        yield
    except RunError:
        concurrent.futures.wait(list(_jobs))
        raise


@functools.cache
def _pool() -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(min(_MOST_AT_ONCE, os.cpu_count() or 1))
