"""Times one config. As a script, it reads a JSON request on stdin and answers on stdout."""

import json
import statistics
import sys
import time
from typing import Any

import jax

from nnvmc import parallel
from nnvmc.build import Problem
from nnvmc.config.schema import resolve
from nnvmc.errors import InputError, RunError
from nnvmc.loop import Stepper
from nnvmc.step import Metrics

_WARM_UP_STEPS = 3


def time_step(config: dict[str, Any], n_steps: int, launched: float) -> dict[str, Any]:
    """The median of `n_steps` awaited steps. `launched` is when this process was started."""
    settings = resolve(config)
    problem = Problem(settings, settings.system.read())
    with problem.activated():
        parallel.check_walkers_divide(settings.sampler.walkers)
        state = problem.with_fresh_optimizer(problem.fresh_state())
        before = time.perf_counter()
        stepper = Stepper(problem.vmc.train_step, state, problem.system)
        compile_s = time.perf_counter() - before
        state, _ = jax.block_until_ready(stepper(state))
        start_s = time.time() - launched

        seconds, skipped = [], 0
        for _ in range(_WARM_UP_STEPS + n_steps):
            before = time.perf_counter()
            state, metrics = stepper(state)
            metrics.block_until_ready()  # all outputs of a step become ready together
            seconds.append(time.perf_counter() - before)
            skipped += int(Metrics(*jax.device_get(metrics)).skipped)
    if skipped > n_steps / 2:
        raise RunError("Most updates were not finite, so the time would mean nothing.")
    return {
        "step_ms": 1e3 * statistics.median(seconds[_WARM_UP_STEPS:]),
        "peak_bytes": _peak_bytes(stepper.compiled),
        "compile_s": compile_s,
        "start_s": start_s,
        "precision": problem.dtype.name,
        "device": parallel.device_name(),
    }


def _peak_bytes(compiled: Any) -> int:
    """The allocator's peak; on a CPU, which keeps none, the compiled step's buffers."""
    if allocator := jax.local_devices()[0].memory_stats():
        return allocator["peak_bytes_in_use"]
    memory = compiled.memory_analysis()
    buffers = memory.temp_size_in_bytes + memory.argument_size_in_bytes
    return buffers + memory.output_size_in_bytes - memory.alias_size_in_bytes


if __name__ == "__main__":
    try:
        answer = time_step(**json.load(sys.stdin))
    except (InputError, RunError) as error:
        answer = {"error": str(error)}
    print(json.dumps(answer))
