"""The `scan` command."""

import logging
from typing import Any

from nnvmc import cluster
from nnvmc.build import Problem, is_transferable
from nnvmc.config.schema import resolve
from nnvmc.errors import InputError
from nnvmc.rehearsal import rehearse
from nnvmc.report.messages import reporting
from nnvmc.report.spreadsheet import write_csv
from nnvmc.scan import report
from nnvmc.scan.points import Point, scan_points
from nnvmc.scan.pointwise import check_points, run_points
from nnvmc.training import start_run

_log = logging.getLogger(__name__)


def scan(cfg: Any) -> list[dict[str, Any]]:
    """Train and measure every point, resuming whatever is there; the rows of `scan.csv`."""
    with reporting() as warnings:
        problem, points = _prepared(cfg)
        settings, workdir = problem.settings, problem.workdir
        with problem.activated():
            run: Any = start_run if is_transferable(settings.ansatz) else run_points
            result = run(problem, warnings)
        unit = settings.system.length_unit
        rows = report.rows_of(points, result.systems, settings.scan.reference, unit)

        def write() -> None:
            write_csv(workdir.scan, rows)
            report.save_plot(workdir.scan_plot, rows)

        with workdir.locked():
            cluster.from_leader(write)
        _log.info("\n%s", report.as_text(rows))
    return rows


def dry_run(cfg: Any) -> dict[str, Any]:
    """Check `cfg` and describe its points, without writing anything."""
    with reporting():
        problem, _ = _prepared(cfg)
        if is_transferable(problem.settings.ansatz):
            return rehearse(problem)
        return {"systems": check_points(problem, rehearse)}


def _prepared(cfg: Any) -> tuple[Problem, list[Point]]:
    settings = resolve(cfg)
    points = scan_points(settings)
    if settings.run.baseline_from is not None:
        raise InputError("baseline_from is a start for one molecule, not for a scan. Unset it.")
    if not settings.evaluate.steps:
        raise InputError("A scan compares measured energies. Set evaluate.steps above 0.")
    first, *others = (point.molecule for point in points)
    if any(other.formula != first.formula for other in others):
        _log.warning("The points differ in their atoms, so their relative energies mean little.")
    return Problem(settings, first, others=tuple(others)), points
