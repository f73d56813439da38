"""What a work directory keeps: every evaluation, every warning, and files that are not ours."""

import csv
import json
import logging
import shutil

import numpy as np
import pytest
from support import ROOT, STAGED, contents, newest, tiny_config

import nnvmc
from nnvmc.profiling import profile
from nnvmc.scan import scan
from nnvmc.storage.archive import write_archive
from nnvmc.storage.unfinished_evaluation import find_unfinished, write_unfinished
from nnvmc.storage.workdir import Workdir
from nnvmc.survey import survey
from nnvmc.sweep import sweep
from nnvmc.tensornet import contract
from nnvmc.train import dry_run, train


def test_short_evaluations_erase_nothing_of_a_long_one(workdir):
    stored = newest(workdir).archive
    stored.arrays["walkers/r"][0, 0] = 500  # which would shift the dipole by 15
    write_archive(stored.path, stored.manifest, stored.arrays)
    long = nnvmc.evaluate(workdir, "dipole,density", steps=40)
    assert np.abs(long.dipole).max() < 2
    assert long.evaluations[-1]["replaced_walkers"] == 1
    files = {name: (workdir / name).read_bytes() for name in ("density.cube", "evaluation.npz")}

    nnvmc.evaluate(workdir, steps=4, seed=1)
    nnvmc.evaluate(workdir, "dipole,density", steps=4, seed=2)
    shown = train(tiny_config(workdir, **STAGED))
    assert (shown.energy, shown.error, shown.dipole) == (long.energy, long.error, long.dipole)
    assert shown.warnings == long.warnings
    assert [x["size"] for x in shown.evaluations] == [16 * 32, 40 * 32, 4 * 32, 4 * 32]
    assert files == {name: (workdir / name).read_bytes() for name in files}

    longer = nnvmc.evaluate(workdir, steps=50, seed=1)
    assert (longer.samples, longer.dipole) == (50 * 32 - 1, long.dipole)
    assert any(text.startswith("For virial, dipole, density: ") for text in longer.warnings)

    extended = train(tiny_config(workdir, **STAGED | {"train__steps": 17}))
    assert (extended.dipole, len(extended.evaluations)) == (None, 1)
    assert json.loads((workdir / "result.previous.json").read_text())["dipole"] == long.dipole


def test_an_interrupted_evaluation_outlasts_another(tmp_path):
    workdir = Workdir(tmp_path)
    write_unfinished(workdir.unfinished_evaluation, "long", 500, {"sums": np.ones(2)})
    for other in (("long", 100), ("short", 1000)):
        assert find_unfinished(workdir, *other)["path"] != str(workdir.unfinished_evaluation)
    assert list(find_unfinished(workdir, "long", 1000)["arrays"]["sums"]) == [1, 1]


def test_warnings_are_data_that_outlive_an_evaluation_and_reach_the_scan(tmp_path, caplog):
    caplog.set_level(logging.ERROR, "nnvmc")
    keys = {"ansatz__name": "user_models:Stock", "optimizer__name": "adam", "train__steps": 0}
    molecules = '["H", {"molecule": "He", "charge": 1}]'
    scan(tiny_config(tmp_path, **keys, system__molecule=molecules))
    result = nnvmc.evaluate(tmp_path, steps=12)
    rows = list(csv.DictReader((tmp_path / "scan.csv").read_text().splitlines()))
    for row, point in zip(rows, result.systems, strict=True):
        assert (float(row["energy"]), point.samples) == (point.energy, 12 * 32)
        assert (row["relative"], row["converged"]) == ("", "False")
        for warning in ("Falling back to laplacian.name=jvp", "too short"):
            assert warning in row["warnings"]


def test_a_format_1_result_keeps_its_figures_and_the_warnings_of_its_run(tmp_path):
    workdir = shutil.copytree(ROOT / "tests" / "format_1", tmp_path / "run")
    old = json.loads((workdir / "result.json").read_text())
    old |= {"dipole": [0, 0, 2.3], "dipole_error": [0.1] * 3}
    old["warnings"].append("Hartree-Fock did not converge.")
    (workdir / "result.json").write_text(json.dumps(old))
    result = nnvmc.evaluate(workdir, steps=17)
    assert (result.samples, result.dipole) == (17 * 32, [0, 0, 2.3])
    assert "Hartree-Fock did not converge." in result.warnings


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((train, name) for name in ("config.json", "run_id", "train.csv", "energy.png")),
        *((scan, name) for name in ("config.json", "scan.csv")),
        *((contract, name) for name in ("config.json", "result.json")),
        (profile, "profile.json"),
        (sweep, "sweep.json"),
        (survey, "survey.csv"),
    ],
)
def test_a_users_own_file_is_not_overwritten(tmp_path, command, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(nnvmc.InputError, match=f"holds {name}"):
        command(tiny_config(tmp_path, scan__charges="0,1"))
    assert contents(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


@pytest.mark.parametrize("mark", ["points/0/run_id", "contract.npz", "run_id"])
def test_no_command_runs_in_the_unfinished_run_of_another(tmp_path, mark):
    (tmp_path / mark).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / mark).write_text("0123456789abcdef\n")
    owners = {"points/0/run_id": scan, "contract.npz": contract, "run_id": train}
    for command in (x for key, x in owners.items() if key != mark):
        with pytest.raises(nnvmc.InputError, match="holds another calculation"):
            command(tiny_config(tmp_path, scan__charges="0,1"))
    assert list(contents(tmp_path)) == [tmp_path / mark]


def test_a_dry_run_describes_the_stored_run_or_else_a_new_one(workdir):
    config = nnvmc.config.default_config()
    config.workdir = workdir
    assert dry_run(config) == dry_run(tiny_config(workdir / "new"))
    assert dry_run(tiny_config(workdir, system__molecule="B"))["formula"] == "B"
