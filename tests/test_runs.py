"""Whole runs, and what can be done with their work directories."""

import itertools
import json
import shutil

import jax
import numpy as np
import pytest
from support import tiny_config

import nnvmc
from nnvmc.cli import main
from nnvmc.storage.history import read_history
from nnvmc.storage.workdir import Workdir
from nnvmc.train import dry_run, train

# The tests that share a finished run stay on one worker.
shares_run = pytest.mark.xdist_group("finished run")
PRETRAINED = {"pretrain__steps": 6, "checkpoint__every": 4, "checkpoint__keep": 10}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("original")
    return workdir, train(tiny_config(workdir, **PRETRAINED))


@pytest.fixture
def workdir(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "copy")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@shares_run
def test_a_run_writes_its_files(original):
    workdir, result = original
    stored = json.loads((workdir / "result.json").read_text())
    assert (stored["energy"], stored["error"]) == (result.energy, result.error)
    assert [stored[k] for k in ("formula", "n_up", "n_down", "steps")] == ["Li", 2, 1, 8]
    assert stored["versions"]["jax"] == jax.__version__
    assert any("too short" in warning for warning in stored["warnings"])
    assert list(read_history(workdir / "train.csv")["step"]) == list(range(1, 9))
    assert json.loads((workdir / "config.json").read_text())["ansatz"]["width"] == 6
    assert (workdir / "energy.png").read_bytes().startswith(b"\x89PNG")
    with np.load(workdir / "evaluation.npz") as evaluation:
        assert evaluation["local_energies"].mean(dtype=float) == pytest.approx(result.energy)
    with np.load(workdir / "params.npz") as export:
        assert {key.split("/")[0] for key in export} == {"manifest", "params"}


@shares_run
def test_a_finished_run_is_not_redone(original, workdir):
    before = contents(workdir)
    assert train(tiny_config(workdir, **PRETRAINED)) == original[1]
    assert contents(workdir) == before


@shares_run
@pytest.mark.skipif("jax.default_backend() != 'cpu'", reason="a GPU's sums vary in order")
@pytest.mark.parametrize(
    ("survivor", "offload"), [("pretrain_000000004.npz", "none"), ("train_000000004.npz", "disk")]
)
def test_a_resumed_run_equals_an_uninterrupted_one(original, workdir, survivor, offload):
    (workdir / "result.json").unlink()
    later = [path for path in (workdir / "checkpoints").iterdir() if path.name > survivor]
    for path in later:
        path.unlink()
    max(later).write_bytes(b"PK truncated")
    with (workdir / "train.csv").open("a") as file:
        file.write("9,-7.")

    result = train(tiny_config(workdir, **PRETRAINED, memory__offload=offload))
    last = (Workdir(folder).newest_checkpoint().archive.arrays for folder in (workdir, original[0]))
    np.testing.assert_equal(*last)
    assert (workdir / "train.csv").read_text() == (original[0] / "train.csv").read_text()
    assert (result.energy, result.error) == (original[1].energy, original[1].error)
    assert "damaged" in result.warnings[0]


@shares_run
def test_a_run_can_be_extended_with_other_walkers_and_another_optimiser(original, workdir):
    changes = {"sampler__walkers": 48, "optimizer__name": "adam", "evaluate__steps": 0}
    result = train(tiny_config(workdir, **PRETRAINED, **changes, train__steps=12))
    assert result.steps == len(read_history(workdir / "train.csv")["step"]) == 12
    assert (workdir / "train.csv").read_text().startswith((original[0] / "train.csv").read_text())
    assert any("evaluate.steps is 0" in warning for warning in result.warnings)


@shares_run
def test_a_change_that_comes_too_late_is_reported(workdir):
    result = train(tiny_config(workdir, **PRETRAINED, optimizer__damping=0.1))
    assert "optimizer.damping was 0.001 and is now 0.1" in result.warnings[0]


@shares_run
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
    ],
)
def test_another_calculation_is_refused_and_nothing_is_touched(workdir, change, field):
    before = contents(workdir)
    with pytest.raises(nnvmc.InputError, match=field):
        train(tiny_config(workdir, **PRETRAINED, **change))
    assert contents(workdir) == before


@shares_run
def test_results_without_checkpoints_are_not_overwritten(workdir):
    shutil.rmtree(workdir / "checkpoints")
    with pytest.raises(nnvmc.InputError, match="no usable checkpoint"):
        train(tiny_config(workdir, **PRETRAINED))


def test_a_second_writer_is_refused(tmp_path):
    with Workdir(tmp_path).locked(), pytest.raises(nnvmc.InputError, match="Another process"):
        train(tiny_config(tmp_path))


@shares_run
def test_a_loaded_wave_function_is_the_trained_one(original):
    workdir, result = original
    wf, exported = nnvmc.load(workdir), nnvmc.load(workdir / "params.npz")
    r = wf.sample(1500)
    assert r.shape == (1500, 3, 3)
    assert len(np.unique(r[:, 0, 0])) > 1490
    energies = wf.local_energy(r)
    error = np.hypot(result.error, energies.std() / np.sqrt(len(r)))
    assert abs(energies.mean() - result.energy) < 4 * error
    np.testing.assert_array_equal(wf.log_psi(r[:5]), exported.log_psi(r[:5]))
    with pytest.raises(nnvmc.InputError, match=r"\(walkers, 3, 3\)"):
        wf.log_psi(r[0])


@shares_run
def test_evaluate_measures_again_from_the_export_alone(original, workdir):
    shutil.rmtree(workdir / "checkpoints")
    assert main(["evaluate", f"--workdir={workdir}", "--steps=20", "--walkers=64"]) == 0
    new, old = json.loads((workdir / "result.json").read_text()), original[1]
    assert (new["samples"], new["steps"]) == (20 * 64, 8)
    assert 0 < abs(new["energy"] - old.energy) < 4 * np.hypot(new["error"], old.error)
    assert json.loads((workdir / "result.previous.json").read_text())["energy"] == old.energy


def test_a_float64_run_finds_exact_hydrogen_and_stays_float64(tmp_path):
    model = {"ansatz__name": "user_models:Hydrogenic", "ansatz__zeta": 1.5}
    sizes = {"train__steps": 1500, "sampler__walkers": 128, "optimizer__learning_rate": 0.3}
    result = train(
        tiny_config(tmp_path, system__molecule="H", precision="float64", **model, **sizes)
    )
    assert result.energy == pytest.approx(-0.5, abs=1e-9)
    assert result.variance < 1e-14
    assert not any("jvp" in warning for warning in result.warnings)

    wf, r = nnvmc.load(tmp_path), np.array([[[0.1, 0.2, 0.3]]])
    assert wf.log_psi(r).log_abs.dtype == np.float64
    assert wf.local_energy(r)[0] == pytest.approx(-0.5, abs=1e-9)
    assert not jax.config.jax_enable_x64


STOCK = "user_models:Stock"
COMBINATIONS = [
    ("ferminet", "metropolis", "forward", "kfac"),
    ("ferminet", "mala", "jvp", "kfac_jax"),
    ("ferminet", "metropolis", "hutchinson", "adam"),
    ("psiformer", "mala", "forward", "adam"),
    ("psiformer", "metropolis", "jvp", "kfac"),
    ("psiformer", "metropolis", "hutchinson", "kfac_jax"),
    (STOCK, "metropolis", "forward", "kfac_jax"),
    (STOCK, "metropolis", "jvp", "adam"),
    (STOCK, "mala", "hutchinson", "kfac"),
]


def test_the_combinations_cover_every_pair_of_components():
    for a, b in itertools.combinations(zip(*COMBINATIONS, strict=True), 2):
        assert set(zip(a, b, strict=True)) == set(itertools.product(a, b))


@pytest.mark.parametrize(("ansatz", "sampler", "laplacian", "optimizer"), COMBINATIONS)
def test_components_lower_the_energy_together(tmp_path, ansatz, sampler, laplacian, optimizer):
    names = {"ansatz__name": ansatz, "sampler__name": sampler, "laplacian__name": laplacian}
    sizes = {"sampler__walkers": 64, "train__steps": 200, "evaluate__steps": 0}
    rate = {"optimizer__name": optimizer, "optimizer__learning_rate": 0.02}
    result = train(tiny_config(tmp_path, **names, **sizes, **rate))
    history = read_history(tmp_path / "train.csv")
    assert not history["skipped"].any()
    assert -7.478 - 5 * result.error < result.energy < history["energy"][:10].mean() - 0.5
    fell_back = any("Falling back to laplacian.name=jvp" in w for w in result.warnings)
    assert fell_back == (ansatz == STOCK and laplacian == "forward")


def test_pretraining_alone_comes_near_hartree_fock_with_an_empty_spin_channel(tmp_path):
    sizes = {"pretrain__steps": 600, "pretrain__learning_rate": 0.01, "evaluate__steps": 100}
    changes = {"system__molecule": "H2", "system__spin": 2, "laplacian__name": "hutchinson"}
    result = train(tiny_config(tmp_path, **sizes, **changes, train__steps=0, ansatz__width=16))
    assert result.steps == 0
    assert result.energy == pytest.approx(-0.7668, abs=0.08)  # ROHF/cc-pVDZ


@pytest.mark.parametrize(
    ("name", "message"), [("Bosons", "not antisymmetric"), ("NoSign", r"\(sign, log_abs\)")]
)
def test_an_unsound_ansatz_is_refused(tmp_path, name, message):
    with pytest.raises(nnvmc.InputError, match=message):
        train(tiny_config(tmp_path, ansatz__name=f"user_models:{name}"))
    assert not (tmp_path / "config.json").exists()


def test_non_finite_updates_are_skipped_and_then_stop_the_run(tmp_path):
    model = {"ansatz__name": "user_models:BrokenGradient", "system__molecule": "H"}
    with pytest.raises(nnvmc.RunError, match="20 updates in a row"):
        train(tiny_config(tmp_path, **model, train__steps=100, checkpoint__every=5))
    assert read_history(tmp_path / "train.csv")["skipped"].all()
    assert nnvmc.load(tmp_path).params["a"] == 0
    assert not (tmp_path / "result.json").exists()


def test_an_unknown_basis_is_refused_by_a_dry_run(tmp_path):
    with pytest.raises(nnvmc.InputError, match="no basis 'cc-pvdzz'"):
        dry_run(tiny_config(tmp_path, pretrain__steps=1, pretrain__basis="cc-pvdzz"))
