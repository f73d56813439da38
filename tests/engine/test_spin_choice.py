"""The spin that a run gets, and the penalty that holds it there."""

import numpy as np
import pytest
from support import tiny_config

from nnvmc.config import load_config
from nnvmc.engine.problem import Problem
from nnvmc.run.start.pretraining_target import pretraining_target
from nnvmc.scan import scan
from nnvmc.scan.run import dry_run as dry_scan
from nnvmc.storage.checkpoint import Header, write_checkpoint
from nnvmc.train import dry_run

OXYGEN = "O 0 0 0; O 0 0 1.208"


def test_a_dry_run_shows_the_ground_state_and_says_why(tmp_path, capsys):
    shown = dry_run(tiny_config(tmp_path, system__molecule=OXYGEN))
    assert (shown["n_up"], shown["n_down"]) == (9, 7)
    assert "system.spin=2, since " in capsys.readouterr().err


def test_a_stored_run_keeps_its_spin(tmp_path):
    """As one of format 1, which gave O2 the lowest spin."""
    config = tiny_config(tmp_path, system__molecule=OXYGEN)
    settings = Problem.from_config(config).settings
    header = Header("", "train", 1, settings.config, settings.system.read(), {})
    (tmp_path / "checkpoints").mkdir()
    path = tmp_path / "checkpoints" / "train_000000001.npz"
    write_checkpoint(path, header, {"walkers": {"r": np.zeros(1)}})
    assert dry_run(config)["n_up"] == 8


@pytest.mark.parametrize(("atoms", "spin"), [(OXYGEN, 2), ("H2", 0), ("N 0 0 0; N 0 0 1.1", 0)])
def test_one_scan_keeps_one_spin(tmp_path, atoms, spin):
    keys = {"scan__lengths": "4,2.2,1.2", "train__spin_penalty": 0}  # which spares each point's gap
    shown = dry_scan(tiny_config(tmp_path, system__molecule=atoms, **keys))
    assert {x["n_up"] - x["n_down"] for x in shown["systems"]} == {spin}


@pytest.mark.parametrize(
    ("atoms", "spin", "needed"),
    [
        # Half the measured gaps, since S(S + 1) differs by 2.
        ("C", 0, 0.046 / 2),
        (OXYGEN, 0, 0.036 / 2),
        ("N", 1, 0.088 / 3),
        ("H 0 0 0; H 0 0 4", 0, 1e-9),
        *[("C", 2, None), ("LiH", 0, None), ("H2O", 0, None), ("Li", 1, None)],
    ],
)
def test_the_penalty_is_on_where_a_higher_spin_lies_near_or_below(atoms, spin, needed):
    problem = Problem.from_config(tiny_config("", system__molecule=atoms, system__spin=spin))
    weight = problem.settings.config["train"]["spin_penalty"]
    assert weight > 2 * needed if needed else weight == 0
    assert ("spin" in problem.observables) == bool(needed)


def test_a_state_above_a_higher_spin_is_pretrained_on_its_open_shells(tmp_path):
    """Carbon's 1D has two configurations of equal weight."""
    problem = Problem.from_config(tiny_config(tmp_path, system__molecule="C", system__spin=0))
    target = pretraining_target(problem, is_resumed=False)
    assert len(set(map(tuple, target.columns))) == 2
    np.testing.assert_allclose(np.abs(target.scales), 1, atol=1e-3)
    np.testing.assert_equal(pretraining_target(problem, is_resumed=True).columns, target.columns)


@pytest.mark.slow
def test_carbons_singlet_is_a_singlet(tmp_path):
    config = load_config("lih_ferminet")
    config.workdir, config.scan.spins = tmp_path, (2, 0)
    config.system.molecule, config.system.ecp = "C", "ccecp"
    _, singlet = scan(config)
    assert singlet["spin_squared"] < 0.05
    assert singlet["relative_kcal_mol"] == pytest.approx(29.1, abs=4)  # the measured 1D term
