"""The survey: one measured cell, and parts that are made from copies of it."""

import copy
import csv
import fcntl
import json
import re
import shutil
import threading
import time

import forking
import pytest
from support import contents, tiny_arguments, tiny_config

from nnvmc import InputError
from nnvmc.cli import main
from nnvmc.errors import RunError
from nnvmc.harness import isolation
from nnvmc.survey import findings, survey
from nnvmc.survey.grid import Cell

ANSATZ = "user_models:Hydrogenic"
KEYS = {"ansatz__name": ANSATZ, "system__molecule": "H", "optimizer__name": "adam"}
CELL = {"ansatze": [ANSATZ], "molecules": ["H"], "paths": ["jvp"], "detail": "H"}

shares_the_cell = pytest.mark.xdist_group("survey")


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    flags = f"--ansatze={ANSATZ}", "--molecules=H", "--paths=jvp", "--detail=H", "--seconds=0.3"
    with forking.workers():
        assert main(["survey", *tiny_arguments(folder, **KEYS), *flags]) == 0
    return folder


def part(measured, folder, cell, **changes):
    """A directory with the measured cell under another name."""
    (path,) = (measured / "cells").iterdir()
    record = json.loads(path.read_text())
    record["cell"] = list(cell)
    record["profile"] |= {"config": cell.config(tiny_config("elsewhere", **KEYS))} | changes
    (folder / "cells").mkdir(parents=True, exist_ok=True)
    (folder / "cells" / f"{cell.molecule}_{cell.path}.json").write_text(json.dumps(record))
    return folder


@pytest.mark.slow
@shares_the_cell
def test_a_cell_has_its_profile_and_an_error_bar_for_the_time_given(measured):
    (row,) = csv.DictReader((measured / "survey.csv").read_text().splitlines())
    assert (row["ansatz"], row["electrons"], row["seconds"]) == (ANSATZ, "1", "0.3")
    assert float(row["step_ms"]) > 0 < float(row["predicted_ms"])
    # No fewer samples than independent ones would give that error, and three moves nearly do.
    samples = 32 * 300 / float(row["measure_ms"])
    assert 0.7 < float(row["error"]) / (float(row["variance"]) / samples) ** 0.5 < 6
    page = (measured / "survey.html").read_text()
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"] * 3


@pytest.mark.slow
@shares_the_cell
def test_a_finished_cell_is_projected_anew_but_not_measured_again(measured, tmp_path):
    workdir = shutil.copytree(measured, tmp_path / "copy")
    before = contents(workdir / "cells")
    (row,) = survey(tiny_config(workdir, **KEYS, what_if__mode_gain=1), **CELL)
    assert row["reconfigurable_speedup"] == pytest.approx(1)
    assert contents(workdir / "cells") == before
    with pytest.raises(InputError, match=r"sampler\.walkers was 32"):
        survey(tiny_config(workdir, **KEYS, sampler__walkers=64), **CELL)


@pytest.mark.slow
@shares_the_cell
def test_no_cell_is_timed_during_a_training_whose_failure_spares_the_others(
    measured, tmp_path, monkeypatch
):
    (path,) = (measured / "cells").iterdir()
    events, compiled = [], threading.Semaphore(0)

    def failing_training(*_):
        assert compiled.acquire(timeout=60) and compiled.acquire(timeout=60)
        time.sleep(0.1)  # for a cell that would not wait
        events.append("trained")
        raise isolation.WorkerError("crashed", "No luck.")

    def measure(config, steps, ncu, folder, turn):
        compiled.release()
        with open(turn) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            events.append("timed")
        return json.loads(path.read_text())["profile"] | {"config": config}

    monkeypatch.setattr(isolation, "call", failing_training)
    monkeypatch.setattr("nnvmc.survey.run.measure_profile", measure)
    with pytest.raises(RunError, match=f"tried again: {ANSATZ} H jvp.$"):
        survey(tiny_config(tmp_path, **KEYS), **CELL | {"molecules": ["H", "He"]}, jobs=3)
    assert events == ["trained", "timed", "timed"]
    (row,) = csv.DictReader((tmp_path / "survey.csv").read_text().splitlines())
    assert row["molecule"] == "He"


@pytest.mark.slow
@shares_the_cell
def test_parts_merge_into_one_report_in_which_text_stays_text(measured, tmp_path):
    small, large = (Cell("ferminet", name, "jvp") for name in ("LiH", "C4H4"))
    first = part(measured, tmp_path / "a", large, step_ms=70, electrons=28, warnings=["<script>"])
    second = part(measured, tmp_path / "b", small, step_ms=2, electrons=4, warnings=["=cmd"])
    rows = survey(tiny_config(tmp_path / "all", **KEYS), merge=[first, second, measured])
    assert [row["molecule"] for row in rows] == ["LiH", "C4H4", "H"]
    assert findings.table(rows).rows[0][1:4] == ["holds", "30 to 42", "35"]
    assert "<script" not in (tmp_path / "all" / "survey.html").read_text()
    assert ",'=cmd" in (tmp_path / "all" / "survey.csv").read_text()


@pytest.mark.slow
@shares_the_cell
def test_a_part_that_does_not_belong_is_refused(measured, tmp_path):
    def merge(folder):
        survey(tiny_config(tmp_path / "all", **KEYS), **CELL, merge=[measured, folder])

    with pytest.raises(InputError, match="holds no cells"):
        merge(tmp_path / "absent")
    other = part(measured, tmp_path / "a", Cell("ferminet", "LiH", "jvp"), device="NVIDIA A100")
    with pytest.raises(InputError, match="measured on NVIDIA A100"):
        merge(other)
    (path,) = (other / "cells").iterdir()
    whole = json.loads(path.read_text())
    hollow = copy.deepcopy(whole)
    del hollow["profile"]["kernels"][0]["flops"]
    for text in (path.read_text()[:-9], "[]", json.dumps(hollow), json.dumps(whole | {"cell": 3})):
        path.write_text(text)
        with pytest.raises(InputError, match="not a whole cell"):
            merge(other)
    path.write_text(json.dumps(whole | {"version": 2}))
    with pytest.raises(InputError, match="later release"):
        merge(other)


@pytest.mark.parametrize(
    ("shares", "verdict"),
    [([], "not measured"), ([0.05, 0.15, 0.5], "holds"), ([0.15, 0.3, 0.4], "does not hold")],
)
def test_a_finding_is_judged_by_the_median_on_the_surveys_own_path(shares, verdict):
    (finding,) = (x for x in findings.FINDINGS if x.column == "attention_share")
    rows = [{"ansatz": "orbformer", "path": "forward", "attention_share": x} for x in shares]
    rows += [{"ansatz": "orbformer", "path": "fused", "attention_share": 0.15}] * 3
    rows += [{"ansatz": "psiformer", "path": "forward", "attention_share": 0.15}] * 3
    assert finding.verdict(finding.figures(rows, finding.path)) == verdict
