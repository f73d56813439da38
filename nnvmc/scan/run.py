"""The `scan` command."""

from typing import Any

from nnvmc.config.schema import Settings, resolve
from nnvmc.engine.problem import Problem, is_transferable
from nnvmc.errors import InputError, warn
from nnvmc.report.messages import reporting
from nnvmc.run.driver import start_run
from nnvmc.run.opening import open_problem
from nnvmc.run.rehearsal import rehearse
from nnvmc.runtime import cluster
from nnvmc.scan.follow import write_scan
from nnvmc.scan.points import check_points, scan_points
from nnvmc.scan.pointwise import open_points, run_points
from nnvmc.scan.report import Label
from nnvmc.storage import claims
from nnvmc.storage.workdir import Workdir


def scan(cfg: Any) -> list[dict[str, Any]]:
    """Train and measure every point, resuming whatever is there; the rows of `scan.csv`."""
    with reporting() as warnings:
        problem, labels = _prepared(cfg, dry=False)
        settings, workdir = problem.settings, problem.workdir
        with problem.activated():
            run: Any = start_run if is_transferable(settings.ansatz) else run_points
            result = run(problem, warnings)
        with workdir.claim(_kind(settings)):
            return write_scan(workdir, labels, result, settings.scan.reference)


def dry_run(cfg: Any) -> dict[str, Any]:
    """Check `cfg` and describe its points, without writing anything."""
    with reporting():
        problem, _ = _prepared(cfg, dry=True)
        if is_transferable(problem.settings.ansatz):
            return rehearse(problem)
        return {"systems": [rehearse(point) for point, _ in open_points(problem, dry=True)]}


def _kind(settings: Settings) -> claims.Kind:
    """Unless the ansatz is stated, a stored scan decides. In a cluster, not all can see that."""
    is_joint = is_transferable(settings.ansatz)
    if settings.run.workdir and "ansatz.name" not in settings.stated:
        workdir = Workdir(settings.run.workdir)
        is_joint |= cluster.is_alone() and workdir.of_system(0).root.exists()
    return claims.JOINT_SCAN if is_joint else claims.SCAN


def _prepared(cfg: Any, dry: bool) -> tuple[Problem, list[Label]]:
    settings = resolve(cfg)
    problem = open_problem(settings, _kind(settings), scan_points, dry)
    settings, molecules = problem.settings, problem.molecules
    check_points(molecules, settings.scan.reference)
    if settings.run.baseline_from is not None:
        raise InputError("baseline_from is a start for one molecule, not for a scan. Unset it.")
    if not settings.evaluate.steps:
        raise InputError("A scan compares measured energies. Set evaluate.steps above 0.")
    if len({molecule.formula for molecule in molecules}) > 1:
        warn("The points differ in their atoms, so their relative energies mean little.")
    unit, points = settings.system.length_unit, scan_points(settings)
    return problem, [Label(x.source, x.molecule.charge, x.length, unit) for x in points]
