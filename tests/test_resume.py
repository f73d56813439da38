"""A stored run meets the same config, another one, or damaged files."""

import json
import shutil

import numpy as np
import pytest
from support import ROOT, STAGED, contents, newest, on_cpu, tiny_config

import nnvmc
from nnvmc.storage.history import read_history
from nnvmc.train import dry_run, train

VERSION_1 = ROOT / "tests" / "format_1"


def again(workdir, **changes):
    return train(tiny_config(workdir, **STAGED | changes))


@pytest.mark.parametrize(
    "changes", [{}, {"checkpoint__every": 7, "memory__offload": "host", "system__charge": 0}]
)
def test_a_finished_run_is_not_redone(original, workdir, changes):
    before = contents(workdir)
    assert again(workdir, **changes) == original[1]
    assert contents(workdir) == before


DAMAGE = {
    "truncated": lambda path: path.read_bytes()[:-100],
    "zeroed": lambda path: bytes(path.stat().st_size),
    "of another run": lambda path: next(VERSION_1.glob("checkpoints/*")).read_bytes(),
    "an older one": lambda path: path.with_name("train_000000004.npz").read_bytes(),
    "the export": lambda path: (path.parents[1] / "params.npz").read_bytes(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unusable_newest_checkpoint_is_passed_over_with_a_warning(workdir, damage, caplog):
    path = workdir / "checkpoints" / "train_000000016.npz"
    path.write_bytes(DAMAGE[damage](path))
    assert newest(workdir).header.step == 12
    assert path.name in caplog.text


@on_cpu
def test_a_run_resumes_past_unusable_checkpoints_and_keeps_them(original, workdir):
    spoilt = {}
    for step, damage in [(16, "of another run"), (12, "zeroed")]:
        path = workdir / "checkpoints" / f"train_{step:09d}.npz"
        path.write_bytes(spoilt.setdefault(workdir / "set_aside" / path.name, DAMAGE[damage](path)))
    with (workdir / "train.csv").open("a") as file:
        file.write("17,-7.")
    (workdir / "evaluation.unfinished.npz").write_bytes(b"PK")

    result = again(workdir, memory__offload="disk")
    np.testing.assert_equal(
        *(newest(d).archive.arrays | {"manifest": 0} for d in (workdir, original[0]))
    )
    assert (workdir / "train.csv").read_text() == (original[0] / "train.csv").read_text()
    assert (result.energy, result.error) == (original[1].energy, original[1].error)
    assert "another run" in result.warnings[0]
    assert "damaged" in result.warnings[1]
    assert contents(workdir / "set_aside") == spoilt


def test_a_run_can_be_extended_with_other_walkers_and_another_optimiser(original, workdir):
    changes = {"sampler__walkers": 48, "optimizer__name": "adam", "evaluate__steps": 0}
    result = again(workdir, **changes, train__steps=20)
    assert result.steps == len(read_history(workdir / "train.csv")["step"]) == 20
    assert (workdir / "train.csv").read_text().startswith((original[0] / "train.csv").read_text())
    assert any("evaluate.steps is 0" in warning for warning in result.warnings)


def test_late_changes_and_an_unreadable_history_are_reported(workdir):
    resaved = (workdir / "train.csv").read_text().replace(",", ";")
    (workdir / "train.csv").write_text(resaved)
    result = again(workdir, optimizer__damping=0.1, evaluate__steps=0)
    assert "optimizer.damping was 0.0001 and is now 0.1" in result.warnings[0]
    assert "lacks 16 of the 16 steps" in result.warnings[1]
    assert (workdir / "set_aside" / "train.csv").read_text() == resaved


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"system__molecule": "B"}, "system.molecule"),
        ({"system__molecule": "Li 0 0 1"}, "geometry"),
        ({"system__charge": 1}, "system.charge"),
        ({"system__spin": 3}, "system.spin"),
        ({"ansatz__width": 7}, "ansatz.width"),
        ({"ansatz__name": "psiformer"}, "ansatz.name"),
        ({"seed": 1}, "seed"),
        ({"init_from": VERSION_1}, "init_from was None"),
    ],
)
def test_another_calculation_is_refused_and_nothing_is_touched(workdir, change, field):
    before = contents(workdir)
    with pytest.raises(nnvmc.InputError, match=field):
        again(workdir, **change)
    assert contents(workdir) == before


def test_results_without_checkpoints_are_not_overwritten(workdir):
    shutil.rmtree(workdir / "checkpoints")
    with pytest.raises(nnvmc.InputError, match="no usable checkpoint"):
        again(workdir)


def test_a_new_run_can_start_from_the_parameters_of_another(original, workdir, tmp_path):
    before, new = contents(workdir), tmp_path / "new"
    moved = {"system__molecule": "Li 0 0 1", "train__steps": 0, "evaluate__steps": 0}
    assert again(new, **moved, init_from=workdir).steps == 0
    np.testing.assert_equal(nnvmc.load(new).params, nnvmc.load(original[0]).params)
    assert contents(workdir) == before
    assert not (new / "hartree_fock.npz").exists()

    shutil.rmtree(workdir)  # from here on, neither the source nor the key is needed
    assert again(new, **moved | {"train__steps": 2}).steps == 2
    assert json.loads((new / "config.json").read_text())["init_from"] == str(workdir)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"ansatz__width": 7}, "ansatz.width=6"), ({"system__molecule": "Be"}, "2 up and 1 down")],
)
def test_parameters_that_do_not_fit_are_refused(original, tmp_path, change, cause):
    with pytest.raises(nnvmc.InputError, match=f"init_from.*{cause}"):
        dry_run(tiny_config(tmp_path, init_from=original[0], **change))


def test_a_run_stored_in_format_1_loads_and_resumes(tmp_path):
    """`format_1/` must never be written again: it stands for what users have on their disks."""
    workdir = shutil.copytree(VERSION_1, tmp_path / "run")
    stored = json.loads((workdir / "values.json").read_text())
    for path in (workdir / "params.npz", *workdir.glob("checkpoints/*")):
        sign, log_abs = nnvmc.load(path).log_psi(stored["r"])
        np.testing.assert_allclose([sign, log_abs], [stored["sign"], stored["log_abs"]], rtol=1e-4)

    config = json.loads((workdir / "config.json").read_text()) | {"workdir": str(workdir)}
    assert train(config).energy == json.loads((VERSION_1 / "result.json").read_text())["energy"]
    config["train"]["steps"] += 2
    config["evaluate"]["steps"] = 0
    assert train(config).steps == 18
    assert (workdir / "train.csv").read_text().startswith((VERSION_1 / "train.csv").read_text())
    weight = newest(workdir).archive.arrays["opt_state/weight"]  # of KFAC's moving average
    assert weight == pytest.approx((1 - 0.95**18) / 0.05, rel=1e-5)
