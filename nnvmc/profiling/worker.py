"""The profiler's work on the device, in a process of its own."""

import dataclasses
import json
import statistics
from pathlib import Path

import jax

from nnvmc.config.schema import Config
from nnvmc.engine import memory
from nnvmc.engine.offload import TrainingLoop
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import fresh_state, state_shapes
from nnvmc.harness import isolation
from nnvmc.harness.rig import Rig
from nnvmc.profiling import trace
from nnvmc.profiling.ceilings import measure_ceilings
from nnvmc.profiling.pallas import Estimate, cost_estimates
from nnvmc.profiling.record import Measured
from nnvmc.report.result import package_versions
from nnvmc.runtime import parallel
from nnvmc.storage.files import write_json
from nnvmc.systems.builtin import display_name

_TRACED_STEPS = 5


def measure(
    config: Config, n_steps: int, folder: str, turn: str | None
) -> tuple[Measured, list[str], list[Estimate]]:
    """Times and memory, with the compiled programs and their Pallas kernels' estimates.

    Leaves `raw_trace` in `folder`, and `trace` for Perfetto. The caller reads them, so that
    the device is free meanwhile.
    """
    problem = Problem.from_config(config)
    with problem.activated():
        rig = Rig.compile(problem)
        training, traceable = rig.loop, _without_graphs(rig.loop)
        rig.start(fresh_state(problem))
        jaxpr = jax.make_jaxpr(problem.vmc.train_step)(state_shapes(problem), problem.system)
        estimates = cost_estimates(jaxpr.jaxpr)
        programs = [program.as_text() or "" for program in traceable.programs]
        isolation.take_turn(turn)
        memory.reset_host_peak()
        times = rig.queued_ms(-(-n_steps // 2))
        peak_bytes = memory.peak_bytes()
        rig.loop = traceable
        rig.step()
        raw_trace, for_perfetto = trace.record(rig.step, _TRACED_STEPS, Path(folder))
        rig.loop = training
        # Timing on both sides of the trace evens out a machine whose speed drifts.
        times += rig.queued_ms(n_steps // 2) if n_steps > 1 else []
        ceilings = _shared_ceilings(problem.mode, turn) if turn else measure_ceilings(problem.mode)

    for_perfetto.replace(Path(folder, "trace"))
    raw_trace.replace(Path(folder, "raw_trace"))
    measured: Measured = {
        "molecule": display_name(problem.molecule),
        "electrons": problem.system.n_electrons,
        "fused": problem.vmc.precision.fused,
        "laplacian": type(problem.vmc.laplacian).__name__.lower(),
        "precision": problem.mode,
        "device": parallel.device_name(),
        "step_ms": statistics.median(times),
        "compile_s": rig.compile_s,
        "memory": {"peak_bytes": peak_bytes} | dataclasses.asdict(rig.footprint),
        "ceilings": ceilings,
        "versions": package_versions(),
    }
    return measured, programs, estimates


def run_one_step(config: Config, turn: str | None) -> None:
    problem = Problem.from_config(config)
    with problem.activated():
        rig = Rig.compile(problem)
        rig.loop = _without_graphs(rig.loop)
        rig.start(fresh_state(problem))
        isolation.take_turn(turn)
        rig.step()


def _shared_ceilings(mode: str, turn: str) -> dict[str, float]:
    """Measured by the first of the workers that take turns, so that all have the same roof."""
    path = Path(f"{turn}.{mode}.json")
    if not path.exists():
        write_json(path, measure_ceilings(mode))
    return json.loads(path.read_text())


def _without_graphs(loop: TrainingLoop) -> TrainingLoop:
    """The same kernels, launched one by one: inside a CUDA graph, the trace cannot name them."""
    on_gpu = jax.default_backend() == "gpu"
    return loop.recompiled({"xla_gpu_enable_command_buffer": ""}) if on_gpu else loop
