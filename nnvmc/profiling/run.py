"""`profile`: measure in a fresh process, then write and print the report."""

import logging
import tempfile
from pathlib import Path

from ml_collections import ConfigDict

from nnvmc.config.schema import Config
from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError, RunError, warn
from nnvmc.harness import isolation
from nnvmc.profiling import hlo, nsight, tables, trace, worker
from nnvmc.profiling.flows import flows
from nnvmc.profiling.kernels import kernel_table
from nnvmc.profiling.page import render_page
from nnvmc.profiling.pallas import declared_flops
from nnvmc.profiling.projection import what_if
from nnvmc.profiling.record import Report
from nnvmc.profiling.summary import summarise
from nnvmc.report.messages import reporting
from nnvmc.storage import claims
from nnvmc.storage.files import atomic_write, write_json

_log = logging.getLogger(__name__)

_TOLERATED_GAP = 0.1


def profile(cfg: ConfigDict, steps: int = 20, ncu: bool = False) -> Report:
    """Profile the training step of `cfg`, print the tables, and return `profile.json`'s content.

    `steps` are timed without the tracer. `ncu` adds Nsight Compute's counters.
    """
    if steps < 1:
        raise InputError(f"steps is {steps}, but must be at least 1.")
    with reporting() as warnings:
        problem = Problem.from_config(cfg)
        isolation.check_importable(problem.settings.config)
        ncu_program, workdir = nsight.find_ncu() if ncu else None, problem.workdir
        with workdir.claim(claims.PROFILE), tempfile.TemporaryDirectory(prefix="nnvmc-") as folder:
            _log.info("Compiling, timing and tracing the training step.")
            with isolation.as_input_error("refused", "unknown_flag"):
                report = measure_profile(problem.settings.config, steps, ncu_program, Path(folder))
            for doubt in doubts(report):
                warn(doubt)
            report |= {"what_if": what_if(report), "warnings": warnings.sentences}
            with atomic_write(workdir.profile_trace) as file:
                file.write(Path(folder, "trace").read_bytes())
            write_json(workdir.profile, report)
            with atomic_write(workdir.profile_page) as file:
                file.write(render_page(report).encode())
        print(tables.as_text(report), flush=True)
        _log.info(
            "\nPlots: %s\nTrace for Perfetto: %s", workdir.profile_page, workdir.profile_trace
        )
    return report


def measure_profile(
    config: Config, steps: int, ncu: str | None, folder: Path, turn: str | None = None
) -> Report:
    """The measured part of a profile. Workers that share the device name one file as `turn`."""
    # A cached program would carry the labels of whatever code first compiled it. A cache of our
    # own also lets Nsight Compute see the very same kernels, even where XLA autotunes.
    step = {"config": config | {"xla": config["xla"] | {"cache": True}}, "turn": turn}
    environment = isolation.cold_cache(folder / "cache")
    environment |= isolation.SHARING_THE_DEVICE if turn else {}
    arguments = step | {"n_steps": steps, "folder": str(folder)}
    measured, programs, estimates = isolation.call(worker.measure, arguments, environment)
    launches = trace.typical_step(folder / "raw_trace")
    if not any(launch.module for launch in launches):
        raise RunError(
            "JAX's profiler recorded no kernels. On a GPU it needs NVIDIA's CUPTI library, and no "
            "other profiler may be running."
        )
    modules = list(map(hlo.parse, programs))
    kernels = kernel_table(modules, launches, declared_flops(estimates))
    summary = summarise(kernels)
    if ncu:
        _log.info("Reading the hot kernels' counters with Nsight Compute.")
        nsight.add_counters(ncu, summary["kernels"][: tables.HOT], step, environment, folder)
    return {"config": config, **measured, "flows": flows(modules, kernels), **summary}


def doubts(report: Report) -> list[str]:
    found = []
    if uncounted := [kernel["name"] for kernel in report["kernels"] if not kernel["counted"]]:
        found.append(
            "The operations of these custom kernels are left out, though not their time or bytes: "
            f"{', '.join(uncounted[:5])}. Give a Pallas kernel a name and a cost_estimate."
        )
    if abs((share := report["total"]["ms"] / report["step_ms"]) - 1) > _TOLERATED_GAP:
        longer = "Tracing slowed them or kept them from running side by side"
        cause = "The device idles between launches" if share < 1 else longer
        found.append(
            f"The kernels add up to {share:.0%} of the untraced step. {cause}, or the machine's "
            "load changed."
        )
    return found
