"""Measures one row, in a process of its own."""

import dataclasses
import statistics
import time

from nnvmc.benchmark.epoch import packed
from nnvmc.config.schema import Config
from nnvmc.engine import memory
from nnvmc.engine.checks import check_step
from nnvmc.engine.offload import compile_training
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import fresh_state
from nnvmc.harness.rig import Rig
from nnvmc.profiling.exchange import exchange
from nnvmc.runtime import parallel


def time_step(config: Config, n_steps: int, launched: float) -> dict[str, object]:
    """The median of `n_steps` awaited steps. `launched` is when this process was started."""
    problem = Problem.from_config(config)
    with problem.activated():
        rig = Rig.compile(problem)
        memory.reset_host_peak()
        rig.start(fresh_state(problem))
        rig.step()
        start_s = time.time() - launched
        return {
            "step_ms": statistics.median(rig.awaited_ms(n_steps)),
            "peak_bytes": memory.peak_bytes(),
            "compile_s": rig.compile_s,
            "start_s": start_s,
            "precision": problem.mode,
            "kernels": problem.vmc.precision.kernels,
            "device": parallel.device_name(),
        }


def count_exchange(config: Config, is_joint: bool) -> dict[str, object]:
    """What a step exchanges: in a joint run, that of the most expensive batch."""
    plan = packed(config) if is_joint else None
    problem = plan.problem if plan else Problem.from_config(config)
    with problem.activated():
        check_step(problem)
        loop = compile_training(plan.batch_problem(plan.batches[-1]) if plan else problem)
        return dataclasses.asdict(exchange(loop.programs))
