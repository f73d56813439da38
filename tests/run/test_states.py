"""Runs on several states."""

import csv
import functools
import json
import shutil

import numpy as np
import pytest
from support import configured, contents, newest, slow, tiny_arguments, tiny_config

import nnvmc
from nnvmc.cli import main
from nnvmc.engine import ladder
from nnvmc.report import spectrum
from nnvmc.report.result import Result
from nnvmc.scan import scan
from nnvmc.storage.history import read_history
from nnvmc.train import train
from nnvmc.vmc import overlap_penalty

TWO = {"system__molecule": "He", "system__states": 2, "pretrain__steps": 4}


def hydrogen(workdir, **changes):
    keys = {"ansatz__name": "user_models:Mixture", "laplacian__name": "jvp", "workdir": workdir}
    keys |= {"system__molecule": "H", "system__states": 2, "sampler__walkers": 512}
    keys |= {"optimizer__name": "adam", "optimizer__learning_rate": 0.03, "pretrain__steps": 0}
    keys |= {"train__steps": 400, "evaluate__steps": 100, "train__fewest_steps": 0}
    return train(configured(**keys | changes))


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("two")
    return workdir, train(tiny_config(workdir, **TWO))


def test_the_penalty_finds_hydrogens_second_state_and_each_loads(tmp_path):
    result = hydrogen(tmp_path)
    assert [x["energy"] for x in result.states] == pytest.approx([-0.5, -0.125], abs=1e-3)
    assert result.states[1]["excitation_ev"] == pytest.approx(10.204, abs=0.03)
    assert result.states[1]["oscillator_strength"] < 0.002 and result.states[1]["overlap"] < 0.03
    r = np.array([[[0, 0, 1.0]], [[0, 0, 3.0]]])
    signs = [nnvmc.load(tmp_path, state=k).log_psi(r).sign.prod() for k in (0, 1)]
    assert signs == [1, -1]
    with pytest.raises(nnvmc.InputError, match="no state 2"):
        nnvmc.load(tmp_path, state=2)


def test_a_state_that_collapses_is_not_called_converged(tmp_path, monkeypatch):
    """The loss is -1/8 + (alpha - 3/8) sin^2 t, so an alpha of 0.3 is too weak."""
    monkeypatch.setattr(overlap_penalty, "_LARGEST_GAP", 0.3 / 8)
    monkeypatch.setattr(ladder, "_coupled", functools.partial(ladder._coupled))  # traced anew
    result = hydrogen(tmp_path)
    assert result.states[1]["energy"] < -0.45
    assert not result.converged and any("overlaps state 0" in x for x in result.warnings)


def test_the_files_of_a_run(two):
    workdir, result = two
    stored = json.loads((workdir / "result.json").read_text())
    lowest, upper = stored["states"]
    assert stored["energy"] == lowest["energy"] <= upper["energy"] and not stored["converged"]
    names = "excitation_ev", "oscillator_strength", "spin_squared"
    assert all(upper[name + end] is not None for name in names for end in ("", "_error"))
    assert "excitation, eV" in str(result) and (workdir / "spectrum.png").exists()
    assert Result.read(workdir / "states/1/result.json").reference is None
    before = contents(workdir)
    assert train(tiny_config(workdir, **TWO)).states == result.states
    assert contents(workdir) == before


def test_a_resumed_run_equals_a_whole_one(two, tmp_path):
    train(tiny_config(tmp_path, **TWO, train__steps=3))
    assert train(tiny_config(tmp_path, **TWO)).states == two[1].states


@pytest.mark.slow
def test_the_lowest_state_repeats_a_ground_state_run(tmp_path):
    keys = TWO | {"pretrain__steps": 0, "train__spin_penalty": 0.2, "system__states": 1}
    alone = train(tiny_config(tmp_path / "one", **keys))
    train(tiny_config(tmp_path / "two", **keys | {"system__states": 2}))
    assert alone.states is None
    ours, theirs = (read_history(tmp_path / x / "train.csv") for x in ("two/states/0", "one"))
    np.testing.assert_allclose(ours["energy"], theirs["energy"], rtol=1e-4)


@pytest.mark.slow
def test_a_run_is_extended_by_further_states_and_keeps_what_it_has(tmp_path):
    one = TWO | {"system__states": 1}
    train(tiny_config(tmp_path, **one))
    history, before = read_history(tmp_path / "train.csv"), contents(tmp_path)
    with pytest.raises(nnvmc.InputError, match="further state would not be trained"):
        train(tiny_config(tmp_path, **TWO))
    assert contents(tmp_path) == before

    result = train(tiny_config(tmp_path, **TWO, train__steps=12))
    assert (len(result.states), newest(tmp_path).header.joined) == (2, [0, 8])
    assert newest(tmp_path).header.config["train"]["spin_penalty"] > 0
    first, second = (read_history(tmp_path / f"states/{k}/train.csv") for k in (0, 1))
    assert list(first["energy"][:8]) == list(history["energy"])
    assert list(second["step"]) == [9, 10, 11, 12]
    assert (tmp_path / "result.previous.json").exists()
    with pytest.raises(nnvmc.InputError, match="none can be taken away"):
        train(tiny_config(tmp_path, **one, train__steps=12))


def test_evaluate_measures_every_state_and_keeps_the_longest_transitions(two, tmp_path):
    workdir = shutil.copytree(two[0], tmp_path / "copy")
    result = nnvmc.evaluate(workdir, "dipole", steps=4)
    assert all(len(x["dipole"]) == 3 for x in result.states)
    assert result.transitions == two[1].transitions


def test_the_report_sorts_by_energy_and_the_worst_state_decides(two):
    folders = (two[0] / f"states/{k}/result.json" for k in (0, 1))
    sound = {"converged": True, "advice": None, "warnings": []}
    members = [
        Result.from_dict(Result.read(x).as_dict() | sound | {"energy": energy})
        for x, energy in zip(folders, (-2.0, -2.5), strict=True)
    ]
    orthogonal = two[1].transitions | {"overlaps": np.eye(2).tolist()}
    result = spectrum.of_states(members, orthogonal, np.array([0, 0.5, 0.5, 0.5]))
    assert [x["folder"] for x in result.states] == ["states/1", "states/0"]
    assert (result.energy, result.converged) == (-2.5, True)
    assert "has 3 degenerate states, and this run lacks 2" in result.warnings[0]
    assert not spectrum.of_states(members, None, None).converged
    overlapping = orthogonal | {"overlaps": [[1, -0.1], [-0.1, 1]]}
    assert "State 1: It overlaps" in spectrum.of_states(members, overlapping, None).advice


@pytest.mark.slow
def test_a_scan_follows_the_states(tmp_path):
    keys = TWO | {
        "system__molecule": "H2",
        "scan__lengths": "[0.7,0.9]",
        "pretrain__basis": "sto-3g",
    }
    scan(tiny_config(tmp_path, **keys))
    with (tmp_path / "scan.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    gaps = [27.211386 * (float(x["energy_1"]) - float(x["energy"])) for x in rows]
    assert [float(x["excitation_ev_1"]) for x in rows] == pytest.approx(gaps)


@pytest.mark.parametrize(
    ("command", "changes", "cause"),
    [
        ("train", {"system__states": 17}, "between 1 and 16"),
        ("train", {"ansatz__name": "orbformer", "system__molecule": "H2,He"}, "takes one state"),
        ("contract", {}, "takes one state"),
        ("train", {"baseline_from": "elsewhere"}, "in one state"),
    ],
)
def test_what_takes_one_state_refuses_several(command, changes, cause, tmp_path, capsys):
    assert main([command, *tiny_arguments(tmp_path, **TWO | changes)]) == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.glob("[!.]*"))


@pytest.mark.parametrize(
    "changes",
    [
        *(slow({"ansatz__name": x}) for x in ("pairnet", "psiformer", "lapnet", "fire")),
        *(slow({"ansatz__name": x}) for x in ("paulinet", "orbformer")),
        slow({"memory__offload": "disk"}),
        slow({"optimizer__name": "kfac_jax"}),
    ],
)
def test_every_ansatz_trains_resumes_and_loads(changes, tmp_path):
    keys = TWO | changes | {"system__molecule": "LiH"}
    train(tiny_config(tmp_path, **keys, train__steps=4))
    result = train(tiny_config(tmp_path, **keys))
    assert np.isfinite([x["energy"] for x in result.states]).all()
    assert len(nnvmc.evaluate(tmp_path, steps=2).states) == 2
    wf = nnvmc.load(tmp_path, state=1)
    assert np.isfinite(wf.local_energy(wf.sample(4))).all()


@pytest.mark.slow
def test_lithiums_resonance_line(tmp_path):
    """Yan, Tambasco and Drake, Phys. Rev. A 57, 1652 (1998)."""
    result = nnvmc.energy("Li", states=2, workdir=tmp_path)
    assert [x["energy"] for x in result.states] == pytest.approx([-7.47806, -7.410157], abs=1.6e-3)
    assert 3 * result.states[1]["oscillator_strength"] == pytest.approx(0.74696, rel=0.03)
    assert result.converged
