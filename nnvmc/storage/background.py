"""Checkpoints that are written while the loop goes on."""

import concurrent.futures
from collections.abc import Callable
from typing import Self

import jax
import numpy as np

from nnvmc.types import State


class BackgroundWriter:
    """Runs one write at a time. Leaving the `with` block waits for the last.

    A write's error is raised by the next call of any method, or on leaving.
    """

    def __init__(self) -> None:
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "nnvmc-checkpoint")
        self._pending: concurrent.futures.Future[None] | None = None

    def submit(self, write: Callable[[State], None], state: State) -> None:
        """Call `write` on a copy of `state`. The next step may reuse the original at once."""
        self.wait()
        self._pending = self._thread.submit(write, _stage(state))

    def check(self) -> None:
        """Raise the error of a write that has failed, without waiting for one that has not."""
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._thread:
            self.wait()


def _stage(state: State) -> State:
    """Start a copy to pinned host memory. The device orders it before the next step."""
    leaves, structure = jax.tree.flatten(state)
    arrays = [x for x in leaves if isinstance(x, jax.Array)]
    homes = [x.sharding.with_memory_kind("pinned_host") for x in arrays]
    copies = iter(jax.device_put(arrays, homes, may_alias=False))
    return jax.tree.unflatten(
        structure, [next(copies) if isinstance(x, jax.Array) else np.array(x) for x in leaves]
    )
