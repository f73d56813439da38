"""Whole runs, and what can be done with their work directories."""

import itertools
import json
import shutil

import jax
import numpy as np
import pytest
from support import BRIEF_SPRING, slow, tiny_config

import nnvmc
from nnvmc.cli import main
from nnvmc.storage.history import read_history
from nnvmc.train import dry_run, train


def test_a_run_writes_its_files(original):
    workdir, result = original
    stored = json.loads((workdir / "result.json").read_text())
    assert (stored["energy"], stored["error"]) == (result.energy, result.error)
    assert [stored[k] for k in ("formula", "n_up", "n_down", "steps")] == ["Li", 2, 1, 16]
    assert stored["versions"]["jax"] == jax.__version__
    assert any("too short" in warning for warning in stored["warnings"])
    assert list(read_history(workdir / "train.csv")["step"]) == list(range(1, 17))
    assert json.loads((workdir / "config.json").read_text())["ansatz"]["width"] == 6
    assert (workdir / "energy.png").read_bytes().startswith(b"\x89PNG")
    with np.load(workdir / "evaluation.npz") as evaluation:
        assert evaluation["local_energies"].mean(dtype=float) == pytest.approx(result.energy)
    with np.load(workdir / "params.npz") as export:
        assert {key.split("/")[0] for key in export} == {"manifest", "params"}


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


def test_evaluate_measures_again_from_the_export_alone(original, workdir):
    shutil.rmtree(workdir / "checkpoints")
    assert main(["evaluate", f"--workdir={workdir}", "--steps=20", "--walkers=64"]) == 0
    new, old = json.loads((workdir / "result.json").read_text()), original[1]
    assert (new["samples"], new["steps"]) == (20 * 64, 16)
    assert 0 < abs(new["energy"] - old.energy) < 4 * np.hypot(new["error"], old.error)
    assert new["evaluations"][0]["figures"]["energy"] == old.energy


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
QUICK = [COMBINATIONS[i] for i in (0, 2, 3, 6, 7)]


def test_the_combinations_cover_every_pair_of_components():
    for a, b in itertools.combinations(zip(*COMBINATIONS, strict=True), 2):
        assert set(zip(a, b, strict=True)) == set(itertools.product(a, b))


def test_the_quick_combinations_hold_every_component():
    assert set().union(*QUICK) == set().union(*COMBINATIONS)


@pytest.mark.parametrize(
    ("ansatz", "sampler", "laplacian", "optimizer"),
    [names if names in QUICK else slow(*names) for names in COMBINATIONS],
)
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


@pytest.mark.slow
@pytest.mark.parametrize("ansatz", ["paulinet", "lapnet"])
@pytest.mark.parametrize(
    ("sampler", "laplacian", "optimizer", "precision", "spin"),
    [
        ("mala", "forward", "kfac", "mixed", 1),
        ("metropolis", "forward", "spring", "bf16x3", 3),
        ("mala", "jvp", "kfac_jax", "float64", 1),
        ("metropolis", "hutchinson", "adam", "tf32", -1),
        ("metropolis", "folx", "kfac", "float32", 1),
    ],
)
def test_the_other_ansatze_train_with_every_component(
    tmp_path, ansatz, sampler, laplacian, optimizer, precision, spin
):
    names = {"ansatz__name": ansatz, "sampler__name": sampler, "laplacian__name": laplacian}
    names |= {"optimizer__name": optimizer, "precision": precision, "system__spin": spin}
    sizes = {"sampler__walkers": 64, "train__steps": 300, "pretrain__steps": 300}
    rates = {"pretrain__learning_rate": 0.02, "optimizer__learning_rate": 0.02}
    rates |= BRIEF_SPRING if optimizer == "spring" else {}
    result = train(tiny_config(tmp_path, **names, **sizes, **rates, evaluate__steps=200))
    assert not read_history(tmp_path / "train.csv")["skipped"].any()
    exact = -5.368 if spin == 3 else -7.478  # lithium's lowest quartet and doublet
    assert -4 * result.error < result.energy - exact < 0.25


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


@pytest.mark.parametrize(
    ("system", "electrons", "exact", "gap"),
    [
        ({"molecule": "H 0 0 0; H 0 0 2", "unit": "bohr", "charge": 1}, (1, 0), -0.602634, 0.01),
        slow({"molecule": "H", "charge": -1}, (1, 1), -0.527751, 0.035),
        slow({"molecule": "H 0 0 0; H 0 0 2; H 0 0 4; H 0 0 6", "spin": 4}, (4, 0), -2.0, 0.35),
        slow({"molecule": "O 0 0 0; O 0 0 1.208", "spin": 2}, (9, 7), -150.327, 70),
    ],
    ids=["H2+", "H-", "polarised H4", "triplet O2"],
)
def test_ions_and_open_shells_train(tmp_path, system, electrons, exact, gap):
    """The gaps are those of a tiny network. H4's "exact" is four atoms: equal spins repel."""
    keys = {f"system__{key}": value for key, value in system.items()}
    sizes = {"train__steps": 200, "evaluate__steps": 0, "ansatz__determinants": 1}
    sizes |= {"ansatz__width": 16, "pretrain__steps": 300, "pretrain__learning_rate": 0.03}
    result = train(tiny_config(tmp_path, **keys, **sizes, pretrain__basis="6-31g"))
    history = read_history(tmp_path / "train.csv")
    assert (result.n_up, result.n_down) == electrons
    assert not history["skipped"].any()
    assert -4 * result.error < result.energy - exact < gap


def test_an_unknown_basis_is_refused_by_a_dry_run(tmp_path):
    with pytest.raises(nnvmc.InputError, match="no basis 'cc-pvdzz'"):
        dry_run(tiny_config(tmp_path, pretrain__steps=1, pretrain__basis="cc-pvdzz"))
