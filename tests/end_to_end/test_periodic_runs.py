"""Periodic cells as a user meets them: files, refusals, runs and scans."""

import csv
import io
import json

import ase.build
import ase.io
import ase.io.cube
import numpy as np
import pytest
from ase.units import Bohr
from scipy.spatial.distance import cdist
from support import configured, tiny_config

import nnvmc
from nnvmc import InputError
from nnvmc.cli import main
from nnvmc.config.schema import resolve
from nnvmc.scan.run import scan
from nnvmc.train import dry_run, train

SALT = ase.build.bulk("LiH", "rocksalt", a=4.0)
NUCLEI = -3.465252  # Ha, in that cell
CIF = """data_LiH
_symmetry_space_group_name_H-M 'F m -3 m'
_cell_length_a 4.000(1)
_cell_length_b 4.000(1)
_cell_length_c 4.000(1)
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 90
loop_
_atom_site_label
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
_atom_site_occupancy
Li1 0 0 0 1
H1 0.5 0.5 0.5 1.0
"""
POSCAR = "2\n4.0\n0 .5 .5\n.5 0 .5\n.5 .5 0\nLi H\n1 1\n"
POSCAR += "Selective dynamics\nDirect\n0 0 0 T T T\n.5 .5 .5 F F F\n"
EXTXYZ = '2\nLattice="0 2 2 2 0 2 2 2 0"\nLi 0 0 0\nH 2 2 2\n'
GAS = {"system__molecule": "gas", "system__electrons": 2, "system__rs": 2}
HELIUM = {"system__molecule": "He 0 0 0", "system__cell": "2,0,0; 0.5,2,0; 0,0,2.2"}


def read(molecule, **keys):
    return resolve({"system": {"molecule": molecule} | keys}).system.read()


def saved(tmp_path, text):
    (path := tmp_path / "solid.txt").write_bytes(text.encode())
    return path


def written(kind):
    stream = io.BytesIO() if kind == "cif" else io.StringIO()
    ase.io.write(stream, SALT, format=kind)
    return text.decode() if isinstance(text := stream.getvalue(), bytes) else text


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        *((written(kind), 1) for kind in ("cif", "vasp", "extxyz")),
        *((x, 1) for x in (POSCAR, POSCAR.replace("\n4.0\n", "\n-16\n"), EXTXYZ)),
        (EXTXYZ.replace('"0 2 2 2 0 2 2 2 0"', "[[0,2,2],[2,2,0],[2,0,2]] pbc=[T,T,T]"), 1),
        (CIF, 4),
    ],
    ids=["cif", "vasp", "extxyz", "selective", "volume", "bare", "left-handed", "symmetry"],
)
def test_every_format_gives_the_same_solid_however_it_is_saved(text, cells, tmp_path):
    for variant in text, "\ufeff" + text.replace("\n", " \r\n") + "\r\n":
        solid = read(saved(tmp_path, variant), supercell=[1, 2, 1])
        assert (solid.n_up, solid.n_down) == (4 * cells, 4 * cells)
        assert solid.nuclear_repulsion == pytest.approx(2 * cells * NUCLEI, abs=2e-5)
    isolated = read(saved(tmp_path, text), ignore_cell=True) if cells == 1 else None
    assert not (isolated and isolated.lattice)


def test_atoms_and_a_pyscf_cell_give_it_too():
    from pyscf.pbc import gto

    cell = gto.M(atom="Li 0 0 0; H 2 2 2", a=SALT.cell[:], basis="sto-3g", verbose=0)
    for source in SALT, cell:
        solid = read(source, supercell="2x2x2", twist=(0.5, 0, -0.5))
        assert solid.nuclear_repulsion == pytest.approx(8 * NUCLEI, abs=2e-5)
        assert (solid.spin, solid.lattice.twist) == (0, (0.5, 0, 0.5))
    iron = ase.build.bulk("Fe")
    iron.set_initial_magnetic_moments([2])
    assert read(iron, supercell="2,1,1").spin == 4


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (EXTXYZ, {"twist": "0.25,0,0"}, "complex wave function"),
        (EXTXYZ, {"twist": "0.5"}, "Give 3 numbers"),
        (EXTXYZ, {"supercell": "0,1,1"}, "whole numbers"),
        (EXTXYZ, {"supercell": "10,10,10"}, "2000 atoms"),
        (EXTXYZ, {"charge": 1}, "charge"),
        (EXTXYZ, {"rs": 1.0}, "for system.molecule=gas"),
        (EXTXYZ, {"cell": "4,0,0,0,4,0,0,0,4"}, "cell of its own"),
        (EXTXYZ, {"ignore_cell": True, "supercell": "2,2,2"}, "needs a periodic cell"),
        (EXTXYZ.replace('0"', '0" pbc="T T F"'), {}, "not along three axes"),
        (EXTXYZ.replace('2 2 0"', '2 2 4"'), {}, "no volume"),
        (EXTXYZ.replace('2 0"', '2"'), {}, "8 numbers"),
        (EXTXYZ.replace("H 2 2 2", "H 2 2 0"), {}, "same point"),
        (CIF.replace("0.5 1.0", "0.5 0.5"), {}, "partly occupied"),
        (CIF.replace("F m -3 m", "nonsense"), {}, "cannot be read as CIF"),
        (POSCAR.replace("Li H\n", ""), {}, "names no elements"),
        (POSCAR.replace("1 1\n", "1 2\n"), {}, "cannot be read as POSCAR"),
    ],
)
def test_a_cell_that_cannot_be_run_is_refused_with_its_cause(text, keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, text), **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        *(({"ansatz__name": x}, f"{x} assumes open") for x in ("paulinet", "orbformer", "fire")),
        ({"ansatz__name": "user_models:ExcitedHelium"}, "assumes open"),
        *(
            ({"evaluate__observables": x}, f"{x}, which assumes")
            for x in ("dipole", "virial", "forces")
        ),
        ({"system__states": 2}, "system.states"),
        ({"system__cell": "", "evaluate__observables": "structure"}, "needs a periodic cell"),
        ({"system__molecule": "gas", "system__cell": ""}, "system.electrons"),
    ],
)
def test_what_assumes_open_boundaries_is_refused_by_name(keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        dry_run(configured(workdir=tmp_path, **HELIUM | keys))


@pytest.mark.parametrize("command", ["optimize", "contract"])
def test_the_commands_for_molecules_refuse_a_cell(command, tmp_path, capsys):
    path = saved(tmp_path, EXTXYZ)
    own = (
        [str(path)]
        if command == "optimize"
        else ["--config=h4_mps", f"--config.system.molecule={path}"]
    )
    assert main([command, *own, f"--config.workdir={tmp_path / 'run'}"]) == 2
    assert "isolated molecules only" in capsys.readouterr().err


def test_a_solid_trains_measures_loads_and_resumes(tmp_path):
    keys = HELIUM | {"system__twist": "0,0.5,0", "pretrain__steps": 2, "pretrain__basis": "6-31g"}
    keys |= {"evaluate__observables": "density,structure", "optimizer__name": "adam"}
    result = train(tiny_config(tmp_path, **keys))
    stored = json.loads((tmp_path / "result.json").read_text())
    assert stored["energy_per_electron"] == pytest.approx(result.energy / 2)
    assert stored["twist"] == [0, 0.5, 0] and stored["reference"] is None
    assert stored["finite_size"] > 0 and -4 < stored["hartree_fock"] < -2
    density, atoms = ase.io.cube.read_cube_data(tmp_path / "density.cube")
    np.testing.assert_allclose(atoms.cell[1], [0.5, 2, 0], atol=1e-4)
    assert density.mean() * atoms.get_volume() / Bohr**3 == pytest.approx(2, abs=1e-3)

    wf, r = nnvmc.load(tmp_path), np.random.default_rng(0).random((1, 2, 3))
    here, there = (wf.log_psi(r + np.outer([x, 0], stored["cell"][1])) for x in (0, 1))
    assert here.sign == -there.sign and here.log_abs == pytest.approx(there.log_abs, abs=1e-4)
    assert train(configured(workdir=tmp_path)).energy == result.energy
    with pytest.raises(InputError, match=r"system\.twist"):
        train(tiny_config(tmp_path, **keys | {"system__twist": "0,0,0"}))


@pytest.mark.slow
@pytest.mark.parametrize("twist", [(0.5, 0, 0), (0.5, 0.5, 0)])
def test_one_electron_in_bcc_hydrogen_has_its_bands_energy(tmp_path, twist):
    """Both twists are N points. Their orbital's node is no face of the cell."""
    rows = 3.6 * (0.5 - np.eye(3))
    volume = abs(np.linalg.det(rows))
    k = (np.mgrid[-12:13, -12:13, -12:13].reshape(3, -1).T + twist) @ np.linalg.inv(rows).T
    k = 2 * np.pi * k[np.linalg.norm(k, axis=1) < 3.2]
    transfers = cdist(k, k, "sqeuclidean") + np.diag(np.full(len(k), np.inf))
    matrix = np.diag(np.sum(k**2, 1) / 2) - 4 * np.pi / volume / transfers
    half = np.argsort(np.diag(matrix))[: len(k) // 2]
    coarse, fine = (np.linalg.eigvalsh(x)[0] for x in (matrix[np.ix_(half, half)], matrix))
    band = 2 * fine - coarse  # the error falls as one over the number of waves
    exact = band - 2 * 0.8959293 * (4 * np.pi / 3 / volume) ** (1 / 3)  # with both Madelung terms

    keys = {"system__molecule": "H 0 0 0", "system__unit": "bohr", "system__twist": str(twist)}
    keys |= {"system__cell": str(rows.tolist()), "ansatz__layers": 2, "ansatz__width": 32}
    keys |= {"sampler__walkers": 256, "train__steps": 800, "evaluate__steps": 300}
    assert train(configured(workdir=tmp_path, **keys)).energy == pytest.approx(exact, abs=2e-4)


@pytest.mark.slow
def test_a_scan_averages_the_twists_at_each_density(tmp_path):
    keys = {"scan__lengths": "1,2", "scan__twists": "0,0,0; 0.5,0,0", "optimizer__name": "adam"}
    rows = scan(tiny_config(tmp_path, **GAS | keys))
    stored = json.loads((tmp_path / "result.json").read_text())
    assert [(x["rs"], x["twist"][0]) for x in stored["systems"]] == [
        (1, 0),
        (2, 0),
        (1, 0.5),
        (2, 0.5),
    ]
    for average, (a, b) in zip(stored["twist_averages"], (rows[::2], rows[1::2]), strict=True):
        assert average["energy"] == pytest.approx((a["energy"] + b["energy"]) / 2)
        assert average["error"] == pytest.approx(np.hypot(a["error"], b["error"]) / 2)
    with (tmp_path / "scan.csv").open(encoding="utf-8-sig") as file:
        last = list(csv.DictReader(file))[-1]
    assert float(last["energy_per_electron"]) == pytest.approx(rows[-1]["energy"] / 2)


@pytest.mark.slow
def test_dmc_keeps_the_constant_energy_of_one_twisted_electron(tmp_path):
    """Its plane wave is exact, and it has nodes that a walker must not cross by being wrapped."""
    keys = {"system__electrons": 1, "system__rs": 1, "system__twist": "0.5,0,0", "train__steps": 0}
    train(tiny_config(tmp_path, **GAS | keys))
    config = configured(dmc__equilibration=0.5)
    found = nnvmc.dmc(tmp_path, time_steps=[0.005], steps=400, config=config)
    side = (4 * np.pi / 3) ** (1 / 3)
    assert found.energy == pytest.approx((np.pi / side) ** 2 / 2 - 0.8800594, abs=0.01)
    assert found.energy_per_electron == found.energy and found.runs[0]["acceptance"] > 0.95
