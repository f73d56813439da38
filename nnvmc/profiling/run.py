"""`profile`: measure in a fresh process, then write and print the report."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from nnvmc import isolation
from nnvmc.build import Problem
from nnvmc.errors import InputError
from nnvmc.profiling import nsight, tables, worker
from nnvmc.profiling.page import render_page
from nnvmc.report.messages import reporting
from nnvmc.storage.files import atomic_write, write_json

_log = logging.getLogger(__name__)

_TOLERATED_GAP = 0.1


def profile(cfg: ConfigDict, steps: int = 20, ncu: bool = False) -> dict[str, Any]:
    """Profile the training step of `cfg`, print the tables, and return `profile.json`'s content.

    `steps` are timed without the tracer. `ncu` adds Nsight Compute's counters.
    """
    if steps < 1:
        raise InputError(f"steps is {steps}, but must be at least 1.")
    with reporting() as warnings:
        problem = Problem.from_config(cfg)
        isolation.check_importable(problem.settings.config)
        ncu_program, workdir = nsight.find_ncu() if ncu else None, problem.workdir
        with workdir.locked(), tempfile.TemporaryDirectory(prefix="nnvmc-") as folder:
            report = _measure(problem.settings.config, steps, ncu_program, Path(folder))
            report["warnings"] = list(warnings)
            write_json(workdir.profile, report)
            with atomic_write(workdir.profile_trace) as file:
                file.write(Path(folder, "trace").read_bytes())
            with atomic_write(workdir.profile_page) as file:
                file.write(render_page(report).encode())
        print(tables.as_text(report), flush=True)
        _log.info(
            "\nPlots: %s\nTrace for Perfetto: %s", workdir.profile_page, workdir.profile_trace
        )
    return report


def _measure(config: dict[str, Any], steps: int, ncu: str | None, folder: Path) -> dict[str, Any]:
    # A cached program would carry the labels of whatever code first compiled it. A cache of our
    # own also lets Nsight Compute see the very same kernels, even where XLA autotunes.
    cached = config | {"xla": config["xla"] | {"cache": True}}
    environment = isolation.cold_cache(folder / "cache")
    _log.info("Compiling, timing and tracing the training step.")
    arguments = {"config": cached, "n_steps": steps, "folder": str(folder)}
    try:
        report = isolation.call(worker.measure, arguments, environment)
    except isolation.WorkerError as error:
        if error.status in ("refused", "unknown_flag"):
            raise InputError(str(error)) from None
        raise

    if uncounted := [kernel["name"] for kernel in report["kernels"] if not kernel["counted"]]:
        _log.warning(
            "The operations of these custom kernels are left out, though not their time or bytes: "
            "%s. Give a Pallas kernel a name and a cost_estimate.",
            ", ".join(uncounted[:5]),
        )
    if abs((share := report["total"]["ms"] / report["step_ms"]) - 1) > _TOLERATED_GAP:
        cause = "The device idles between launches" if share < 1 else "Tracing slowed them"
        _log.warning(
            "The kernels add up to %.0f%% of the untraced step. %s, or the machine's load changed.",
            *(100 * share, cause),
        )
    if ncu:
        _log.info("Reading the hot kernels' counters with Nsight Compute.")
        nsight.add_counters(ncu, report["kernels"][: tables.HOT], cached, environment, folder)
    return {"config": config} | report
