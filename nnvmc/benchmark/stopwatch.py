"""The time of one compiled program."""

import statistics
import time
from collections.abc import Callable

import jax

_CALLS_IN_A_ROW = 4  # which hide the host's part of a launch


def median_ms(call: Callable[[], object], n_steps: int) -> float:
    times = []
    for _ in range(n_steps):
        before = time.perf_counter()
        for _ in range(_CALLS_IN_A_ROW - 1):
            call()
        jax.block_until_ready(call())
        times.append(1e3 * (time.perf_counter() - before) / _CALLS_IN_A_ROW)
    return statistics.median(times)
