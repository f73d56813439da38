"""`sweep`: one fresh process after another, with each row saved as it comes."""

import json
import logging
import math
import platform
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError, RunError, warn
from nnvmc.harness import isolation
from nnvmc.report.messages import reporting
from nnvmc.report.result import package_versions
from nnvmc.report.spreadsheet import write_csv
from nnvmc.runtime import xla
from nnvmc.storage import claims
from nnvmc.storage.digest import digest
from nnvmc.storage.files import write_json
from nnvmc.storage.workdir import Workdir
from nnvmc.sweep import report, solver_worker, verdict, worker
from nnvmc.sweep.grid import Combination, combinations
from nnvmc.sweep.record import Figures

_log = logging.getLogger(__name__)

# The reference must owe nothing to the flags or the device under test.
_PLAIN_CPU = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", "XLA_FLAGS": ""}


def sweep(
    cfg: ConfigDict,
    presets: Sequence[str] | None = None,
    vary: Mapping[str, Sequence[object]] | None = None,
    flags: Mapping[str, str] | None = None,
    steps: int = 20,
    timeout: float = 900,
    redo: bool = False,
) -> list[dict[str, object]]:
    """Time each combination's step, print the table, and return `sweep.csv`'s rows.

    The step is the tensor-network solver's if `contract.state` is set, and else the training's.
    `vary` maps dotted config keys to their values, and `flags` maps names to flag sets. `timeout`
    is in seconds for each process. Rows that the work directory holds are reused, unless `redo`.
    """
    if steps < 1 or not 0 < timeout < math.inf:
        raise InputError("A sweep needs at least one step, and a finite timeout above 0.")
    with reporting():
        grid = combinations(cfg, presets, vary or {}, flags or {})
        if own := xla.users_environment().get("XLA_FLAGS"):
            warn(f"Your XLA_FLAGS apply to every row, and win over the presets: {own}")
        workdir = Problem.from_config(cfg).workdir
        with workdir.claim(claims.SWEEP), tempfile.TemporaryDirectory(prefix="nnvmc-") as folder:
            rows = _Sweep(workdir, Path(folder), steps, timeout).run(grid, redo)
            best = verdict.recommend(grid, rows)
            if best is not None:
                rows[best]["recommended"] = True
            write_csv(workdir.sweep, report.as_columns(grid, rows))
            report.save_plot(workdir.sweep_plot, grid, rows)
        print(report.as_text(grid, rows), flush=True)
        if best is None:
            raise RunError(f"No combination worked. {workdir.sweep} says why.")
        print(f"\n{verdict.explain(grid[best], rows[best])}", flush=True)
        _log.info("Wrote %s and %s.", workdir.sweep, workdir.sweep_plot)
    return report.as_columns(grid, rows)


class _Sweep:
    def __init__(self, workdir: Workdir, scratch: Path, n_steps: int, timeout: float) -> None:
        self._workdir, self._scratch = workdir, scratch
        self._n_steps, self._timeout = n_steps, timeout

    def run(self, grid: Sequence[Combination], redo: bool) -> list[Figures]:
        saved, rows = self._saved_rows(), []
        for number, combination in enumerate(grid, 1):
            key = self._fingerprint(combination)
            old = saved.get(key)
            cut_short = old and old["status"] == "timeout" and old["timeout"] < self._timeout
            progress = f"[{number}/{len(grid)}] {combination.label}"
            if old and not redo and not cut_short:
                _log.info("%s: kept from an earlier sweep", progress)
            else:
                _log.info("%s", progress)
                saved[key] = self._measure(combination) | {"timeout": self._timeout}
                write_json(self._workdir.sweep_rows, {"version": 1, "rows": saved})
            rows.append(saved[key] | {"recommended": False})
            write_csv(self._workdir.sweep, report.as_columns(grid[:number], rows))
        return rows

    def _saved_rows(self) -> dict[str, Figures]:
        path = self._workdir.sweep_rows
        try:
            rows = json.loads(path.read_text())["rows"]
            return {key: row for key, row in rows.items() if {"status", "timeout"} <= row.keys()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            warn(f"{path} is damaged, so every row is measured again.")
            self._workdir.set_aside(path)
            return {}

    def _fingerprint(self, combination: Combination) -> str:
        """Everything that a row's figures depend on, as far as it can be known from here."""
        config = combination.problem.settings.config | {"workdir": None}
        devices = {
            name: value
            for name, value in xla.users_environment().items()
            if name.startswith(("JAX_", "XLA_", "CUDA_VISIBLE"))
        }
        setting = devices | combination.environment, self._n_steps, platform.node()
        return digest(config, combination.problem.molecule, setting, package_versions())

    def _measure(self, combination: Combination) -> Figures:
        problem = combination.problem
        is_solver = bool(problem.settings.contract.state)
        measure: Callable[..., Figures] = solver_worker.measure if is_solver else worker.measure
        try:
            arguments = {"config": problem.settings.config, "n_steps": self._n_steps, "check": True}
            if not is_solver:
                arguments["reference"] = str(self._reference(problem))
            with tempfile.TemporaryDirectory(dir=self._scratch) as cache:
                setting = isolation.cold_cache(Path(cache)) | combination.environment, self._timeout
                row = isolation.call(measure, arguments, *setting)
                if row["peak_bytes"] == row["compile_peak_bytes"] and row["reserved_bytes"]:
                    # Autotuning set the allocator's peak, which then hides the step's. Another
                    # process finds the programs in the cache, and so does not autotune.
                    arguments |= {"n_steps": 1, "check": False}
                    row["peak_bytes"] = isolation.call(measure, arguments, *setting)["peak_bytes"]
        except isolation.WorkerError as error:
            flags = combination.environment["XLA_FLAGS"]
            return {"status": error.status, "message": str(error), "xla_flags": flags}
        return row

    def _reference(self, problem: Problem) -> Path:
        config = problem.settings.config
        path = self._scratch / f"{digest(problem.molecule, config['ansatz'], config['seed'])}.npz"
        if not path.exists():
            arguments = {"config": config, "path": str(path)}
            try:
                isolation.call(worker.write_reference, arguments, _PLAIN_CPU, self._timeout)
            except isolation.WorkerError as error:
                message = f"In the float64 reference: {error}"
                raise isolation.WorkerError(error.status, message) from None
        return path
