"""How much memory the device holds, and how much a training step will take. All in bytes."""

import contextlib
import dataclasses
import logging
import os
import re
import resource
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from nnvmc.engine.offload import TrainingLoop
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import state_shapes
from nnvmc.errors import OutOfMemoryError
from nnvmc.report.units import format_bytes

_log = logging.getLogger(__name__)

_SMALLEST_REMAINDER = 2**27  # that XLA's allocator splits off a free block


@dataclasses.dataclass(frozen=True)
class Footprint:
    """One device's share of a step, from the compiler's plan for its buffers."""

    params_bytes: int
    optimizer_bytes: int
    temporary_bytes: int  # of the program that needs the most
    estimate_bytes: int  # what `peak_bytes` will be


def footprint(problem: Problem, loop: TrainingLoop) -> Footprint:
    plans: list[Any] = [program.memory_analysis() for program in loop.programs]
    buffers = max(
        plan.argument_size_in_bytes
        + (plan.output_size_in_bytes - plan.alias_size_in_bytes)
        + _as_allocated(plan.temp_size_in_bytes)
        for plan in plans
    )
    return Footprint(
        params_bytes=_size(state_shapes(problem).params),
        optimizer_bytes=_size(state_shapes(problem).opt_state),
        temporary_bytes=max(plan.temp_size_in_bytes for plan in plans),
        estimate_bytes=buffers + (0 if _allocator() else _resident("VmRSS")),
    )


def _as_allocated(size: int) -> int:
    """Without preallocation the pool grows by powers of two, and a small remainder goes unused."""
    allocator, region = _allocator(), 1 << size.bit_length()
    grows = allocator.get("pool_bytes", 0) < allocator.get("bytes_limit", 0) / 2
    return region if grows and region - size < _SMALLEST_REMAINDER else size


def check_state_fits(members: Sequence[Problem]) -> None:
    """Stop a run whose walkers and parameters alone are too large, without compiling it."""
    problem = members[0]
    n_walkers = problem.settings.sampler.walkers // jax.device_count()
    n_electrons = sum(x.molecule.n_up + x.molecule.n_down for x in members)
    walkers = n_walkers * n_electrons * 3 * problem.dtype.itemsize
    params, limit = _size(problem.param_shapes), limit_bytes()
    if walkers + params > limit:
        raise OutOfMemoryError(
            f"The walkers and parameters alone need {format_bytes(walkers + params)}, and JAX may "
            f"use {format_bytes(limit)} of the device. "
            + ("Lower sampler.walkers." if walkers > params else _smaller_ansatz(problem))
        )


def check_fits(problem: Problem, loop: TrainingLoop, n_states: int = 1) -> None:
    """Log the estimate, and stop a run that cannot fit before it spends any time."""
    plan, limit = footprint(problem, loop), limit_bytes()
    needed, fixed = plan.estimate_bytes, plan.params_bytes + plan.optimizer_bytes
    needed, fixed = needed + (n_states - 1) * (fixed + plan.params_bytes), n_states * fixed
    sizes = format_bytes(needed), format_bytes(limit)
    if needed > limit:
        walkers = int(0.9 * problem.settings.sampler.walkers * (limit - fixed) / (needed - fixed))
        walkers -= walkers % jax.device_count()
        advice = f"Lower sampler.walkers to about {walkers}, or set a smaller memory.chunk."
        if problem.system.is_batch:
            advice = f"Lower train.molecules, or else sampler.walkers to about {walkers}."
        # The optimiser's temporaries are a few times its state.
        if walkers < 2 or 4 * fixed > limit:
            advice = _smaller_ansatz(problem)
        raise OutOfMemoryError(
            f"A step needs {sizes[0]}, and JAX may use {sizes[1]} of the device. {advice}"
        )
    _log.info("Memory estimate: %s at the peak of a step, of %s on the device.", *sizes)


def _smaller_ansatz(problem: Problem) -> str:
    options = problem.settings.config["ansatz"]
    sizes = [f"ansatz.{key}" for key, value in options.items() if type(value) is int]
    return f"Lower {' or '.join(sizes)}." if sizes else "Choose a smaller ansatz.name."


def limit_bytes() -> int:
    """What the allocator may hand out; on a CPU, the machine's memory or its container's."""
    if limit := _allocator().get("bytes_limit"):
        return limit
    limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limit = min(limit, int(Path("/sys/fs/cgroup", name).read_text()))
    return limit


def peak_bytes() -> int:
    """The most that the device's allocator has handed out; on a CPU, `host_peak_bytes`."""
    return _allocator().get("peak_bytes_in_use") or host_peak_bytes()


def reserved_bytes() -> int | None:
    """What the allocator has taken from the device, and so from other processes."""
    return _allocator().get("peak_pool_bytes")


def host_peak_bytes() -> int:
    return _resident("VmHWM")


def reset_host_peak() -> None:
    """Only Linux can; elsewhere the peak stays that of the whole process."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _allocator() -> dict[str, int]:
    return jax.local_devices()[0].memory_stats() or {}


def _resident(field: str) -> int:
    """The process's resident memory, now or at its peak. Without /proc, only the peak is known."""
    with contextlib.suppress(OSError):
        if found := re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return 1024 * int(found[1])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def _size(tree: object) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))
