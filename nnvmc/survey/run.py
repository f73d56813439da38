"""`survey`: measure the cells that are missing, then report on all that there are."""

import dataclasses
import itertools
import logging
import math
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from pathlib import Path

from ml_collections import ConfigDict

from nnvmc.config.schema import Config
from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError, RunError, warn
from nnvmc.harness import isolation
from nnvmc.profiling import nsight
from nnvmc.profiling.run import doubts, measure_profile
from nnvmc.report.messages import reporting
from nnvmc.report.spreadsheet import write_csv
from nnvmc.storage import claims
from nnvmc.storage.digest import digest
from nnvmc.storage.workdir import Workdir
from nnvmc.survey import efficiency, page, tables
from nnvmc.survey.grid import ANSATZE, MOLECULES, PATHS, Cell
from nnvmc.survey.records import VERSION, Record, Records, extras
from nnvmc.survey.rows import Row, row_of, rows_of

_log = logging.getLogger(__name__)


def survey(
    cfg: ConfigDict,
    ansatze: Sequence[str] = ANSATZE,
    molecules: Sequence[str] = MOLECULES,
    paths: Sequence[str] = tuple(PATHS),
    detail: str = "CH4",
    merge: Sequence[str | os.PathLike] = (),
    ncu: bool = False,
    steps: int = 10,
    seconds: float = 5,
    jobs: int = 1,
) -> list[Row]:
    """Profile each ansatz on each molecule by each path; the rows of `survey.csv`.

    The molecule `detail` also gets its error bars after `seconds`, and with `ncu` its counters.
    `merge` takes other directories' cells in, and measures nothing. `jobs` cells compile at once.
    """
    for name, values in {"ansatze": ansatze, "molecules": molecules, "paths": paths}.items():
        if isinstance(values, str) or not values:
            raise InputError(f"{name} is {values!r}, but must be a list of at least one name.")
    if isinstance(merge, str | os.PathLike) or min(steps, jobs) < 1 or not 0 < seconds < math.inf:
        raise InputError("A survey needs steps, jobs and seconds above 0, and a list to merge.")
    with reporting():
        problem = Problem.from_config(cfg)
        cells = dict.fromkeys(itertools.starmap(Cell, itertools.product(ansatze, molecules, paths)))
        configs = {cell: cell.config(cfg) for cell in cells}
        Cell(ansatze[0], detail, paths[0]).config(cfg)
        workdir, assumptions = problem.workdir, problem.settings.config["what_if"]
        bench = _Bench(workdir, detail, nsight.find_ncu() if ncu else None, steps, seconds, jobs)
        with workdir.claim(claims.SURVEY):
            records = Records(workdir, cfg, lambda record: row_of(record, assumptions))
            for other in merge:
                records.merge(Workdir(other))
            failed = [] if merge else bench.measure_missing(configs, records)
            rows = rows_of(records.by_cell.values(), assumptions)
            if rows:
                write_csv(workdir.survey, rows)
                page.write(workdir, rows, records.by_cell, detail, assumptions)
                print(tables.as_text(rows, detail), flush=True)
                _log.info("\nPlots: %s\nAll figures: %s", workdir.survey_page, workdir.survey)
    if failed:
        raise RunError(f"These cells failed, and will be tried again: {', '.join(failed)}.")
    return rows


@dataclasses.dataclass(frozen=True)
class _Bench:
    workdir: Workdir
    detail: str
    ncu: str | None
    n_steps: int
    seconds: float
    jobs: int

    def measure_missing(self, configs: dict[Cell, Config], records: Records) -> list[str]:
        """Each cell is saved as it ends. Returns those that failed."""
        done = records.by_cell
        todo = {c: x for c, x in configs.items() if c not in done or self._lacks(c, done[c])}
        _log.info("%d of %d cells are to be measured.", len(todo), len(configs))
        pool = ThreadPoolExecutor(self.jobs)
        shared = tempfile.TemporaryDirectory(prefix="nnvmc-", ignore_cleanup_errors=True)
        turn, failed = str(Path(shared.name, "turn")), []
        runs = {self._trained(c): x for c, x in todo.items() if c.molecule == self.detail}
        try:
            # The cells compile while the wave functions train, but none is timed.
            with isolation.untimed_turn(turn):
                trainings = {run: pool.submit(self._train, run, x) for run, x in runs.items()}
                cells = {
                    pool.submit(self._measure, c, x, turn, trainings.get(self._trained(c))): c
                    for c, x in todo.items()
                }
                wait(trainings.values())
            for number, future in enumerate(as_completed(cells), 1):
                try:
                    records.add(record := future.result())
                except RunError as error:
                    warn(f"{cells[future]}: {error}")
                    failed.append(cells[future])
                    continue
                step_ms = record["profile"]["step_ms"]
                _log.info("[%d/%d] %s: %.1f ms", number, len(cells), cells[future], step_ms)
                for text in record["profile"]["warnings"]:
                    warn(f"{cells[future]}: {text}")
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            shared.cleanup()
        return list(map(str, failed))

    def _lacks(self, cell: Cell, record: Record) -> bool:
        wanted = {"efficiency", "counters"} if self.ncu else {"efficiency"}
        return cell.molecule == self.detail and not wanted <= extras(record)

    def _trained(self, cell: Cell) -> str:
        return str(self.workdir.root / "trained" / digest(cell.ansatz, cell.molecule))

    def _train(self, folder: str, config: Config) -> None:
        """One wave function for all paths of an ansatz."""
        _log.info("Training %s on %s.", config["ansatz"]["name"], self.detail)
        usual = {"workdir": folder, "precision": "auto", "kernels": "auto", "laplacian": {}}
        environment = isolation.SHARING_THE_DEVICE if self.jobs > 1 else None
        isolation.call(efficiency.prepare, {"config": config | usual}, environment)

    def _measure(
        self, cell: Cell, config: Config, turn: str, training: Future[None] | None
    ) -> Record:
        with tempfile.TemporaryDirectory(prefix="nnvmc-") as folder:
            ncu = self.ncu if cell.molecule == self.detail else None
            profile = measure_profile(config, self.n_steps, ncu, Path(folder), turn)
        profile["warnings"] = doubts(profile)
        if cell.path == "fused" and not profile["fused"]:
            profile["warnings"].append("The fused kernels cannot run here, so their twins did.")
        if self.jobs > 1 and profile["device"].endswith("cpu"):
            profile["warnings"].append("Other jobs compiled on the same cores. Use --jobs=1.")
        measured = None
        if training:
            training.result()  # its failure is the cell's
            arguments = {"config": config, "trained": self._trained(cell), "turn": turn}
            call = efficiency.error_in_fixed_time, arguments | {"seconds": self.seconds}
            measured = isolation.call(*call, isolation.SHARING_THE_DEVICE)
        return Record(version=VERSION, cell=list(cell), profile=profile, efficiency=measured)
