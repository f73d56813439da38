"""`scan`: its points, its arithmetic, and a run point by point."""

import csv
import dataclasses
import json
import math

import ase.io
import ase.units
import numpy as np
import pytest
from support import STEPS, contents, counting_traces, newest, tiny_arguments, tiny_config

import nnvmc
from nnvmc import InputError
from nnvmc.cli import main
from nnvmc.config import load_config
from nnvmc.config.schema import resolve
from nnvmc.report.result import JointResult
from nnvmc.report.spreadsheet import write_csv
from nnvmc.scan import report, scan
from nnvmc.scan.plot import save_plot
from nnvmc.scan.points import scan_points
from nnvmc.train import train


def points(**changes):
    return scan_points(resolve(tiny_config("unused", **changes)))


def distances(molecule):
    coords = np.array(molecule.coords)
    return np.linalg.norm(coords[:, None] - coords, axis=-1)


def test_a_stretch_moves_the_whole_fragment_and_nothing_else():
    near, far = points(system__molecule="C2H6", scan__lengths="1.5,3", scan__bond="1,2")
    assert near.molecule.symbols[:2] == ("C", "C")
    before, after = distances(near.molecule), distances(far.molecule)
    assert [before[0, 1], after[0, 1]] == pytest.approx([1.5 / 0.529177211, 3 / 0.529177211])
    is_first = before[0] < before[1]
    np.testing.assert_array_equal(np.isclose(before, after), is_first[:, None] == is_first)


@pytest.mark.parametrize(
    ("changes", "electrons"),
    [
        ({"scan__charges": "0,1,-1"}, [(2, 1), (1, 1), (2, 2)]),
        ({"system__molecule": "C", "scan__spins": "2,0"}, [(4, 2), (3, 3)]),
        ({"scan__charges": "0,1", "scan__spins": "3,2"}, [(3, 0), (2, 0)]),
        (
            {"system__molecule": "H2", "scan__spins": "0,2", "scan__lengths": "1,2"},
            [(1, 1), (1, 1), (2, 0), (2, 0)],
        ),
    ],
)
def test_charges_and_spins(changes, electrons):
    assert [(x.molecule.n_up, x.molecule.n_down) for x in points(**changes)] == electrons


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "at least two points"),
        ({"scan__charges": "0,0"}, "Points 0 and 1"),
        ({"scan__charges": "0,1", "scan__spins": "1,0,3"}, "in pairs"),
        ({"scan__charges": "0,1", "scan__reference": 2}, "points are 0 to 1"),
        ({"scan__charges": "0,0.5"}, "scan.charges"),
        ({"scan__bond": "1,2"}, "not scan.lengths"),
        ({"system__molecule": "H2", "scan__lengths": "1,-1"}, "scan.lengths"),
        ({"system__molecule": "H2O", "scan__lengths": "1,2"}, "Set scan.bond"),
        ({"system__molecule": "H2", "scan__lengths": "1,2", "scan__bond": "1,3"}, "atoms 1 to 2"),
        ({"system__molecule": "C4H4", "scan__lengths": "1,2", "scan__bond": "1,2"}, "ring"),
        ({"scan__charges": "0,1", "evaluate__steps": 0}, "evaluate.steps"),
    ],
)
def test_a_scan_that_makes_no_sense_is_refused_before_anything_is_written(
    tmp_path, changes, message
):
    with pytest.raises(InputError, match=message):
        scan(tiny_config(tmp_path / "scan", **changes))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("reference", "relative"), [(None, [0.1, 0]), (0, [0, -0.1])])
def test_differences_and_their_errors_and_a_name_that_stays_text(
    original, tmp_path, reference, relative
):
    figures = [{"energy": -7.3, "error": 3e-4}, {"energy": -7.4, "error": 4e-4}]
    results = [dataclasses.replace(original[1], **x) for x in figures]
    labels = [report.Label("=$\\x$", 1, None, "bohr"), report.Label("Li", 0, None, "bohr")]
    whole = JointResult.of(results, [], [])
    rows = report.rows_of(labels, whole, reference)
    write_csv(tmp_path / "scan.csv", rows)
    save_plot(tmp_path / "scan.png", rows)
    stored = list(csv.DictReader((tmp_path / "scan.csv").read_text().splitlines()))
    assert stored[0]["source"] == "'=$\\x$"
    for row, expected in zip(stored, relative, strict=True):
        assert float(row["relative_kcal_mol"]) == pytest.approx(627.5095 * expected)
        assert float(row["relative_error_kcal_mol"]) == pytest.approx(0.3137547 * bool(expected))
    assert "0.10000 ± 0.00050 Ha" in report.as_text(rows, whole)


def test_points_of_one_shape_share_their_programs_and_start_from_each_other(tmp_path, monkeypatch):
    traces, changes = counting_traces(monkeypatch), {"system__molecule": "H2"}
    changes |= {"scan__lengths": "0.7,0.9,1.1", "optimizer__name": "adam"}
    rows = scan(tiny_config(tmp_path, **changes))
    assert sorted(traces) == sorted((name, 2) for name in STEPS)
    monkeypatch.undo()
    folders = [tmp_path / "points" / str(i) for i in range(3)]
    for row, folder, before in zip(rows, folders, [None, *folders], strict=False):
        result = json.loads((folder / "result.json").read_text())
        assert row["energy"] == result["energy"]
        assert result["nuclear_repulsion"] == pytest.approx(0.529177211 / row["length"])
        assert newest(folder).header.config["init_from"] == (before and str(before))

    again = nnvmc.evaluate(folders[1], steps=20)
    stored = list(csv.DictReader((tmp_path / "scan.csv").read_text().splitlines()))
    assert [float(x["energy"]) for x in stored] == [
        rows[0]["energy"],
        again.energy,
        rows[2]["energy"],
    ]
    assert [x["length"] for x in stored] == ["0.7", "0.9", "1.1"]
    assert JointResult.read(tmp_path / "result.json").systems[1] == again
    frames = ase.io.read(tmp_path / "scan.extxyz", ":")
    assert [x.get_distance(0, 1) for x in frames] == pytest.approx([0.7, 0.9, 1.1])
    assert frames[1].get_potential_energy() == pytest.approx(again.energy * ase.units.Hartree)

    finished = contents(tmp_path / "points")
    longer = tiny_arguments(tmp_path, **changes | {"scan__lengths": "0.7,0.9,1.1,1.3"})
    assert main(["scan", *longer]) == 0
    assert finished.items() < contents(tmp_path / "points").items()
    assert len((tmp_path / "scan.csv").read_text().splitlines()) == 1 + 4
    with pytest.raises(InputError, match="another calculation"):
        scan(tiny_config(tmp_path, **changes | {"scan__lengths": "0.7,0.8"}))

    finished = contents(tmp_path / "points")
    assert main(["scan", *longer, "--config.scan.coefficients=-1,0,0,1"]) == 0
    assert contents(tmp_path / "points") == finished
    again = nnvmc.evaluate(folders[0], steps=20)
    whole = JointResult.read(tmp_path / "result.json")
    assert whole.reaction["energy"] == pytest.approx(whole.systems[3].energy - again.energy)
    assert whole.reaction["converged"] is False
    with pytest.raises(InputError, match="point by point"):
        train(tiny_config(tmp_path))


def test_a_scan_does_not_overwrite_a_run(workdir):
    with pytest.raises(InputError, match="that of `nnvmc train`"):
        scan(tiny_config(workdir, scan__charges="0,1"))


@pytest.mark.slow
def test_paulinet_gets_a_baseline_for_each_point(tmp_path):
    """Without a network it measures Hartree-Fock, which PySCF gives independently."""
    from pyscf import gto

    bare = {"ansatz__name": "paulinet", "ansatz__layers": 0, "ansatz__cusps": False}
    sizes = {"train__steps": 0, "evaluate__steps": 400, "sampler__walkers": 256}
    changes = {"system__molecule": "H2", "scan__lengths": "0.7,2", "scan__spins": "0,2"}
    for row in scan(tiny_config(tmp_path, **bare, **sizes, **changes, sampler__burn_in=100)):
        atoms = f"H 0 0 0; H 0 0 {row['length']}"
        expected = gto.M(atom=atoms, basis="6-31g", spin=row["spin"], verbose=0).RHF().kernel()
        assert abs(row["energy"] - expected) < 4 * row["error"] < 0.04


@pytest.mark.slow
def test_the_laptop_config_gives_lithiums_ionisation_energy(tmp_path):
    config = load_config("li_ionisation:laptop")
    config.workdir = tmp_path
    atom, ion = scan(config)
    assert ion["relative_error"] == math.hypot(atom["error"], ion["error"]) < 5e-4
    assert ion["relative"] == pytest.approx(0.19815, abs=1e-3)
