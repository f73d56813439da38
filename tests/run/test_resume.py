"""A stored run meets the same config, another one, or damaged files."""

import contextlib
import copy
import json
import shutil
import sys

import jax
import numpy as np
import pytest
from support import (
    ROOT,
    STAGED,
    configured,
    contents,
    newest,
    on_cpu,
    positions,
    random_params,
    tiny_config,
)

import nnvmc
from nnvmc.config import load_config
from nnvmc.config.schema import resolve
from nnvmc.engine.problem import Problem
from nnvmc.run.start.warm_start import initial_params
from nnvmc.scan import scan
from nnvmc.storage.archive import write_archive
from nnvmc.storage.checkpoint import Header, write_checkpoint
from nnvmc.storage.history import read_history
from nnvmc.train import dry_run, train

VERSION_1 = ROOT / "tests" / "format_1"


def again(workdir, **changes):
    return train(tiny_config(workdir, **STAGED | changes))


def stored_config(workdir):
    return json.loads((workdir / "config.json").read_text())


def stating(workdir, **keys):
    return configured(**keys, workdir=workdir)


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
    change = {"stage": "train", "step": 16, "key": "optimizer.name", "was": "kfac", "now": "adam"}
    assert change in result.changes


def test_a_run_keeps_every_setting_that_is_not_stated_again(tmp_path):
    own = {"precision": "float64", "train__spin_penalty": 0.2, "optimizer__name": "adam"}
    own |= {"optimizer__learning_rate": 0.01, "system__molecule": "He", "system__charge": 1}
    result = train(tiny_config(tmp_path, **own, seed=3))
    before, config = contents(tmp_path), stored_config(tmp_path)
    assert train(stating(tmp_path)) == result
    assert contents(tmp_path) == before

    # Another precision is for the evaluation alone, and no part of the training's record.
    evaluations = train(stating(tmp_path, precision="float32")).evaluations
    assert [x["figures"]["precision"] for x in evaluations] == ["float64", "float32"]
    assert stored_config(tmp_path) == config
    assert nnvmc.load(tmp_path / "params.npz").params["head"]["up"]["kernel"].dtype == np.float64

    assert train(stating(tmp_path, train__steps=10)).changes is None
    config["train"]["steps"] = 10
    assert stored_config(tmp_path) == newest(tmp_path).header.config == config


def test_a_shipped_config_brings_only_defaults_until_a_user_makes_it_their_own(tmp_path):
    shipped = copy.deepcopy(load_config("lih_ferminet"))
    shipped.train.steps = shipped.train.steps
    assert resolve(shipped).stated == {"system.molecule", "ansatz.name", "train.steps"}
    own = shutil.copy(ROOT / "experiments" / "lih_ferminet.py", tmp_path)
    assert {"sampler.walkers", "ansatz.width"} < resolve(load_config(own)).stated


def test_a_stored_name_alone_imports_nothing(workdir):
    stored = newest(workdir).archive
    stored.manifest["config"]["optimizer"] = {"name": "this:Zen"}
    write_archive(stored.path, stored.manifest, stored.arrays)
    with pytest.raises(nnvmc.InputError, match="would run its code"):
        train(stating(workdir))
    assert "this" not in sys.modules


def test_late_changes_and_an_unreadable_history_are_reported(workdir):
    resaved = (workdir / "train.csv").read_text().replace(",", ";")
    (workdir / "train.csv").write_text(resaved)
    result = again(workdir, optimizer__damping=0.1, evaluate__steps=20)
    assert "optimizer.damping was 0.0001 and is now 0.1" in result.warnings[1]
    assert "lacks 16 of the 16 steps" in result.warnings[0]
    assert stored_config(workdir)["optimizer"]["damping"] == 0.0001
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
    [
        ({"ansatz__width": 7}, "ansatz.width=6"),
        ({"system__molecule": "Be"}, "2 up and 1 down"),
        (
            {"system__molecule": "Be", "system__charge": 1},
            "is of Li, and this run of Be",
        ),
    ],
)
def test_parameters_that_do_not_fit_are_refused(original, tmp_path, change, cause):
    with pytest.raises(nnvmc.InputError, match=f"init_from.*{cause}"):
        dry_run(tiny_config(tmp_path, init_from=original[0], **change))


@pytest.mark.parametrize(
    ("atoms", "cause"),
    [
        ("H 1.6 0 0; Li 0 0 0", "List them in that order"),
        ("Li 0 0 0; H -1.6 0 0", "a bond at 180°"),
        ("Li 1 1 1; H 3 1.2 1", None),
    ],
)
def test_a_network_that_cannot_be_turned_needs_its_atoms_as_they_were(tmp_path, atoms, cause):
    """This one passes its pair features on as a residual."""
    config = tiny_config(tmp_path, init_from=VERSION_1, ansatz__layers=2, system__molecule=atoms)
    with pytest.raises(nnvmc.InputError, match=cause) if cause else contextlib.nullcontext():
        assert dry_run(config)["formula"] == "HLi"


@pytest.mark.parametrize("name", ["ferminet", "psiformer", "lapnet"])
def test_a_start_is_the_same_wave_function_however_the_atoms_are_listed_and_turned(
    tmp_path, name, float64
):
    rng = np.random.default_rng(1)
    symbols, coords = np.array(["H", "Li", "H", "He"]), 1.5 * rng.normal(size=(4, 3))
    order, rotation = [1, 3, 2, 0], np.linalg.qr(rng.normal(size=(3, 3)))[0]
    keys = {"ansatz__name": name, "ansatz__layers": 2, "precision": "float64"}
    keys |= {"system__ecp": "ccecp", "system__spin": 1, "system__unit": "bohr"}
    keys |= {"ansatz__pair_width": 3} if name == "ferminet" else {}

    def problem(symbols, coords, **more):
        atoms = "; ".join(f"{s} {x} {y} {z}" for s, (x, y, z) in zip(symbols, coords, strict=True))
        config = tiny_config(
            tmp_path, **keys, **more, system__molecule=atoms, train__spin_penalty=0
        )
        return Problem.from_config(config)

    old = problem(symbols, coords)
    params = random_params(old.settings.ansatz, old.system)
    header = Header("", "train", 0, old.settings.config, old.molecule, {})
    write_checkpoint(tmp_path / "params.npz", header, {"params": params})
    new = problem(symbols[order], coords[order] @ rotation + 1, init_from=tmp_path)
    r, psi = positions(old.system, 1)[0], jax.jit(old.settings.ansatz.apply)
    np.testing.assert_allclose(
        psi({"params": initial_params(new)}, new.system, r @ rotation + 1),
        psi({"params": params}, old.system, r),
    )


def test_a_run_stored_in_format_1_loads_and_resumes(tmp_path):
    """`format_1/` must never be written again: it stands for what users have on their disks."""
    workdir = shutil.copytree(VERSION_1, tmp_path / "run")
    stored = json.loads((workdir / "values.json").read_text())
    for path in (workdir / "params.npz", *workdir.glob("checkpoints/*")):
        sign, log_abs = nnvmc.load(path).log_psi(stored["r"])
        np.testing.assert_allclose([sign, log_abs], [stored["sign"], stored["log_abs"]], rtol=1e-4)

    config = stored_config(workdir) | {"workdir": str(workdir)}
    energy = json.loads((VERSION_1 / "result.json").read_text())["energy"]
    assert train(config).energy == train(stating(workdir)).energy == energy
    assert nnvmc.evaluate(workdir, steps=2).energy == energy

    # Its optimiser's settings differ from today's defaults, and from those of the shipped config.
    shipped = load_config("lih_ferminet")
    shipped.workdir, shipped.train.steps, shipped.evaluate.steps = workdir, 18, 0
    assert train(shipped).steps == 18
    assert stored_config(workdir)["optimizer"] == config["optimizer"] | {"momentum": 0.0}
    assert (workdir / "train.csv").read_text().startswith((VERSION_1 / "train.csv").read_text())
    weight = newest(workdir).archive.arrays["opt_state/weight"]  # of KFAC's moving average
    assert weight == pytest.approx((1 - 0.95**18) / 0.05, rel=1e-5)


def test_paulinets_cusps_of_format_1_keep_their_values_and_train_on(tmp_path):
    workdir = shutil.copytree(f"{VERSION_1}_paulinet", tmp_path / "run")
    stored = json.loads((workdir / "values.json").read_text())
    for path in (workdir / "params.npz", *workdir.glob("checkpoints/*")):
        sign, log_abs = nnvmc.load(path).log_psi(stored["r"])
        np.testing.assert_allclose([sign, log_abs], [stored["sign"], stored["log_abs"]], atol=1e-4)
    before = newest(workdir).archive.arrays["params/cusp_changes"]
    assert train(stating(workdir, train__steps=14, evaluate__steps=0)).steps == 14
    change = np.abs(newest(workdir).archive.arrays["params/cusp_changes"] / before - 1)
    assert 0 < change.max() < 0.1


@pytest.mark.parametrize(
    ("name", "point", "system"), [("scan", "points/1", None), ("joint", ".", 1)]
)
def test_scans_stored_in_format_1_load_and_resume(tmp_path, name, point, system):
    """One is point by point, with pseudopotentials; the other is joint."""
    workdir = shutil.copytree(f"{VERSION_1}_{name}", tmp_path / "scan")
    stored, before = json.loads((workdir / "values.json").read_text()), stored_config(workdir)
    sign, log_abs = nnvmc.load(workdir / point, system=system).log_psi(stored["r"])
    np.testing.assert_allclose([sign, log_abs], [stored["sign"], stored["log_abs"]], rtol=1e-4)

    energies = [x["energy"] for x in json.loads((workdir / "result.json").read_text())["systems"]]
    assert [row["energy"] for row in scan(stating(workdir))] == energies
    scan(stating(workdir, train__steps=6))
    assert newest(workdir / point).header.step == 6
    assert stored_config(workdir / point)["optimizer"] == before["optimizer"]
