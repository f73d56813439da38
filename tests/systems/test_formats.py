"""The formats of other programs, each with a water molecule or its cation."""

import json
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyscf import gto, scf
from pyscf.tools import molden

from nnvmc import InputError
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.systems.formats.sources import is_molecule_file
from nnvmc.systems.units import ANGSTROM_PER_BOHR

WATER = [("O", 0.0, 0.0, 0.0), ("H", 0.0, 0.0, 0.96), ("H", 0.0, 0.96, 0.0)]
IN_BOHR = [(s, *(x / ANGSTROM_PER_BOHR for x in point)) for s, *point in WATER]


def rows(form="{s} {x} {y} {z}", atoms=WATER):
    fields = (dict(zip("sxyz", atom, strict=True)) for atom in atoms)
    return "".join(form.format(i=i, **x) + "\n" for i, x in enumerate(fields, 1))


def gaussian(atoms, route="", pair="1 2"):
    return f"%mem=1GB\n#p hf/sto-3g {route}\n\n0 1\n\n{pair}\n{atoms}\n"


def sdf(atoms=WATER, tail="", bonds=((1, 2), (1, 3)), dimension="3D", code=0):
    counts = f"{len(atoms):3}{len(bonds):3}  0  0  0  0  0  0  0  0999 V2000"
    table = rows("{x:10.4f}{y:10.4f}{z:10.4f} {s:3} 0  0  0  0", atoms)
    table = table.replace(" 0  0  0  0", f" 0{code:3}  0  0", 1)
    table += "".join(f"{i:3}{j:3}  1  0\n" for i, j in bonds)
    return f"962\n  program 0101000000{dimension}\n\n{counts}\n{table}{tail}M  END\n"


def v30(text):
    return "".join(f"M  V30 {line}\n" for line in text.splitlines())


def mol2(atoms=WATER, charge=0.0):
    table = rows("{i} CA {x} {y} {z} {s} 1 HOH " + str(charge), atoms).replace(" O ", " O.3 ")
    return f"@<TRIPOS>MOLECULE\nw\n{len(atoms)} 0\nSMALL\nUSER_CHARGES\n\n@<TRIPOS>ATOM\n{table}"


def pdb(atoms=WATER, name=" {s}{i} ", element="{s:>2}", location=" "):
    point = "{x:8.3f}{y:8.3f}{z:8.3f}"
    form = f"HETATM{{i:5}} {name}{location}HOH A   1    {point}  1.00  0.00{'':10}{element}"
    return rows(form, atoms)


def orbitals(*occupations, spin="Alpha"):
    return "".join(f" Ene= -20.5\n Spin= {spin}\n Occup= {n}\n 1 1.0\n" for n in occupations)


COORD = "$coord\n" + rows("{x} {y} {z} {s}", IN_BOHR).lower()
V3000 = "w\n\n\n  0  0  0     0  0            999 V3000\n" + v30(
    "BEGIN CTAB\nCOUNTS 3 2 0 0 0\nBEGIN ATOM\n1 O 0 0 0 0 -\nCHG=1 RAD=2\n2 H 0 0 0.96 0\n"
    "5 H 0 0.96 0 0\nEND ATOM\nBEGIN BOND\n1 1 1 2\n2 1 1 5\nEND BOND\nEND CTAB"
)
MOLDEN = "[Molden Format]\n[Atoms] Angs\nO 1 8 0 0 0\nH 2 1 0 0 0.96\nH 3 1 0 0.96 0\n"
QCSCHEMA = {"symbols": list("OHH"), "geometry": [x for _, *point in IN_BOHR for x in point]}
GHOST = {"symbols": list("OHHO"), "geometry": QCSCHEMA["geometry"] + [9, 9, 9]}
GHOST |= {"real": [True, True, True, False], "molecular_charge": 1.0, "molecular_multiplicity": 2}
MO, BETA = "[MO]\n", orbitals(1, 1, 1, 1, spin="Beta")
NEUTRAL, SINGLET, ION, DOUBLET = (0, None), (0, 0), (1, None), (1, 1)

SAMPLES = {
    "coord": (COORD + "$end", NEUTRAL),
    "eht.tmol": ("$eht charge=1 unpaired=1\n" + COORD.replace("o\n", "o f\n\n9 9 9 q\n"), DOUBLET),
    "angs.coord": ("$coord angs\n" + rows("{x} {y} {z} {s}") + "$chrg 1\n$spin 1\n$end", DOUBLET),
    "plain.gjf": (gaussian(rows() + "\n1 2 1.0 3 1.0\n2\n3\n", "geom=connectivity"), DOUBLET),
    "bohr.com": (gaussian(rows("{s},-1,{x},{y},{z}", IN_BOHR), "Units=(Bohr)"), DOUBLET),
    "fragments.gjf": (
        gaussian(rows("{s}(Fragment={i}) {x} {y} {z}") + "H-Bq 5. 5. 5.", pair="1,2 0,3 1,1 0,2"),
        DOUBLET,
    ),
    "oniom.gjf": (gaussian(rows("{s}-{s}W--0.4 0 {x} {y} {z} H"), "oniom(hf:amber)"), DOUBLET),
    "z.gjf": (gaussian("8\nX 1 1.\nH1 1 R 2 90.\nH2 1 r 2 a H1 -a 0\n\nr=.96\na 90."), DOUBLET),
    "linked.gjf": (
        gaussian("O\nH 1 r\nH 1 r 2 90.\nVariables:\nr= 0.96 S 3 0.1\n")
        + "--Link1--\n# hf geom=check\n\nagain\n\n0 1\n\n",
        DOUBLET,
    ),
    "zmatrix.txt": ("1 2\nO\nH 1 0.96\nH 1 0.96 2 90", DOUBLET),
    "xyz.inp": ("! HF\n*xyz 1 2 # ion\n" + rows("{s}({i}) {x}$ {y} {z}") + "H : 5 5 5 *", DOUBLET),
    "bohr.inp": ("! HF Bohrs\n* xyz 0 1\n" + rows(atoms=IN_BOHR) + "DA 5 5 5\n*", SINGLET),
    "int.inp": ("* int 1 2\nO 0 0 0 0 0 0\nH 1 0 0 .96 0 0\nH 1 2 0 .96 90 0\n*", DOUBLET),
    "gzmt.inp": ("* gzmt 1 2\nO\nH 1 0.96\nH 1 0.96 2 90\n*", DOUBLET),
    "block.inp": ("%coords\nCTyp xyz\nCharge 1\nMult 2\ncoords\n" + rows() + "end\nend", DOUBLET),
    "plain.mol": (sdf(), NEUTRAL),
    "no_bonds.sdf": (sdf(bonds=()) + "> <multiplicity>\n3\n\n$$$$\n", (0, 2)),
    "listed.sdf": (sdf(tail="M  CHG  1   1   1\nM  RAD  1   1   2\n", code=5), DOUBLET),
    "v3000.sdf": (V3000 + "M  END\n$$$$\n", DOUBLET),
    "types.mol2": (mol2([*WATER, ("LP", 0.5, 0, 0)]), NEUTRAL),
    "partial.mol2": (mol2(charge=0.3333), ION),
    "gaff.mol2": (mol2().replace("O.3", "os").replace(" H ", " ho "), NEUTRAL),
    "dummy_cell.pdb": ("CRYST1    1.000    1.000    1.000  90.00\n" + pdb() + "END", NEUTRAL),
    "names.pdb": (pdb(name=" {s}E{i}", element=""), NEUTRAL),
    "locations.pdb": (pdb(location="A") + pdb(IN_BOHR, location="B"), NEUTRAL),
    "plain.json": (json.dumps(QCSCHEMA), NEUTRAL),
    "nested.json": (json.dumps({"driver": "energy", "molecule": GHOST}), DOUBLET),
    "atoms.molden": (MOLDEN, NEUTRAL),
    "rohf.molden": (MOLDEN + MO + orbitals(2, 2, 2, 2, 1, 0), DOUBLET),
    "uhf.molden.input": (MOLDEN + MO + orbitals(*[1] * 6) + BETA, (0, 2)),
    "pseudo.molden": (MOLDEN + "[Pseudo]\nO 1 6\n" + MO + orbitals(2, 2, 2, 1.9, 0.1), SINGLET),
}


def write(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(folder / name)


def state(path, **keys):
    reading = SystemSettings(path, **keys).read_one()
    return reading.molecule.charge, reading.molecule.spin if reading.is_spin_stated else None


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_gives_its_atoms_charge_and_spin(tmp_path, name):
    text, expected = SAMPLES[name]
    for path in write(tmp_path, name, text), write(tmp_path, "any", text.replace("\n", "\r\n")):
        molecule = SystemSettings(path).read()
        lengths = molecule.separations[np.triu_indices(3, 1)] * ANGSTROM_PER_BOHR
        np.testing.assert_allclose(lengths, [0.96, 0.96, 0.96 * 2**0.5])
        assert (molecule.symbols, state(path)) == (("O", "H", "H"), expected)


def test_formal_charges_add_up(tmp_path):
    assert state(write(tmp_path, "a.sdf", sdf(WATER[:2], bonds=[(1, 2)], code=5))) == (-1, None)
    assert state(write(tmp_path, "a.pdb", pdb(WATER[:2]).replace(" O\n", " O1-\n"))) == (-1, None)


def test_a_dihedral_angle_is_pyscfs(tmp_path):
    atoms = "O\nO 1 1.45\nH 1 0.97 2 100\nH 2 0.97 1 100 3 115\n"
    molecule = SystemSettings(write(tmp_path, "a.gjf", gaussian(atoms))).read()
    np.testing.assert_allclose(molecule.separations, gto.inter_distance(gto.M(atom=atoms)))


def test_a_molden_file_of_pyscf_with_a_pseudopotential_is_read(tmp_path):
    mole = gto.M(atom="O 0 0 0; H 0 0 1; ghost-H 0 0 3", ecp={"O": "ccecp"}, charge=1, spin=2)
    molden.dump_scf(scf.UHF(mole).run(max_cycle=1, verbose=0), str(tmp_path / "a.molden"))
    assert state(str(tmp_path / "a.molden")) == (1, 2)


def test_files_that_name_others_are_followed(tmp_path):
    write(tmp_path, "w.xyz", "3\n\n" + rows())
    assert state(write(tmp_path, "job.inp", "! HF\n* xyzfile 1 2 w.xyz\n")) == DOUBLET
    shells = "$alpha shells\n a1 1-3 ( 1 )\n e 1 ( 1 )\n$beta shells\n a 1-3,5 ( 1 )\n$end"
    control = write(tmp_path, "control", "$title\n$coord file=coord\n" + shells)
    assert state(write(tmp_path, "coord", COORD)) == state(control) == DOUBLET


@pytest.mark.parametrize(
    "text",
    [
        2 * (sdf() + "$$$$\n"),
        2 * mol2(),
        2 * f"MODEL\n{pdb()}ENDMDL\n",
        "--Link1--\n".join(2 * [gaussian(rows())]),
        "$new_job\n".join(2 * [f"* xyz 0 1\n{rows()}*\n"]),
    ],
    ids=["sdf", "mol2", "pdb", "gaussian", "orca"],
)
def test_records_models_and_jobs_are_frames(tmp_path, text):
    path = write(tmp_path, "two", text)
    assert len(SystemSettings(path).read_all()) == 2
    assert SystemSettings(path, frame=2).read().formula == "H2O"


FLAT = [("O", 0, 0, 0), ("H", 1.5, 0, 0), ("H", -0.75, 1.3, 0)]
AMMONIUM = [
    ("N", 0, 0, 0),
    *(("H", 0.6 * a, 0.6 * b, 0.6 * a * b) for a in (1, -1) for b in (1, -1)),
]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (sdf(FLAT, dimension="2D"), "2D drawing"),
        (sdf([("C", 0, 0, 0), ("O", 0, 0, 1.43)], bonds=[(1, 2)]), "Hydrogens .* about 4"),
        (sdf(WATER[:2], bonds=[(1, 2)]), "Hydrogens seem to be missing"),
        (sdf().replace("M  END", ""), "cannot be read as SDF"),
        (pdb([("C", 0, 0, 0), ("C", 0, 0, 1.34)]), "Hydrogens .* about 4"),
        (pdb(AMMONIUM), "odd number of electrons leaves the charge open"),
        (pdb(name="{s}E{i} ", element=""), "may be H or He"),
        ("CRYST1    9.000    9.000    9.000\n" + pdb(), "periodic"),
        (mol2(WATER[:1]), "Hydrogens .* about 2"),
        (mol2(charge=0.15), "cannot be read as a charge"),
        (COORD + "$periodic 3\n$end", "periodic"),
        (COORD + "$eht charge=one\n$end", "cannot be read as a charge"),
        (gaussian(rows() + "Tv 5. 0. 0."), "periodic"),
        (gaussian("O\nH 1 r"), "'r' is neither a number nor a variable"),
        (gaussian("O\nH 1 1+__import__"), "neither a number"),
        (gaussian("O\nH 2 1."), "does not name one earlier atom"),
        (gaussian("", "geom=check"), "without atoms"),
        (f"* xyz 0 1\n{rows()}Q -1 5 5 5\n*", "point charge"),
        (f"* xyz 0 1\n{rows()}", r"no \* closes"),
        (MOLDEN + MO + orbitals(*[1] * 5), "cannot be read as a charge"),
        (MOLDEN + MO + orbitals(2, 2, 2, 2).replace("20.5", "0.7"), "leave out the cores"),
        (json.dumps(QCSCHEMA | {"geometry": [0, 0, 0]}), "3 symbols, but 3 coordinates"),
        ("[" * 2 + "{" * 5000, "not in a supported format"),
    ],
    ids=lambda x: x[-16:],
)
def test_what_would_be_another_molecule_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        SystemSettings(write(tmp_path, "file", text)).read()


def test_a_key_accounts_for_an_open_valence(tmp_path):
    path = write(tmp_path, "oh.pdb", pdb(WATER[:2]))
    assert (state(path, spin=1), state(path, charge=-1)) == ((0, 1), (-1, None))


@pytest.mark.parametrize(
    "text",
    [
        "data_w\n_cell.length_a 5\nloop_\n_atom_site.id\n" + pdb(),
        "2\n1.0\n5.0 0 0\n0 5.0 0\n0 0 5.0\n",
        "water\nSP RHF STO-3G\nNumber of atoms I 3\n",
        " Entering Gaussian System\n # hf\n\n w\n\n 0 1\n" + rows(),
        "$molecule\n0 1\n" + rows() + "$end\n",
        "# written by a program\n" + 40 * "a line of some other format\n",
        "O water\n",
        '{"energy": -76.4}',
        b"PK\x03\x04\x14\x00\x06\x00\x08\x00\x00\x00!\x00\xff",
    ],
    ids=["mmcif", "count", "fchk", "log", "qchem", "remark", "smiles", "json", "xlsx"],
)
def test_other_formats_are_refused_as_formats(tmp_path, text):
    with pytest.raises(InputError, match="is not in a supported format"):
        SystemSettings(write(tmp_path, "molecule.xyz", text)).read()


def test_a_folder_gives_its_molecules_and_nothing_else(tmp_path):
    names = ["coord", "gzmt.inp", "names.pdb", "plain.gjf", "plain.json", "uhf.molden.input"]
    for name in names:
        write(tmp_path, name, SAMPLES[name][0])
    others = {
        "result.json": "{}",
        "run.com": "#!/bin/sh\n",
        "cp2k.inp": "&GLOBAL",
        "ci.yml": "a: b",
    }
    assert not any(is_molecule_file(write(tmp_path, *other)) for other in others.items())
    assert [x.label for x in SystemSettings(str(tmp_path)).read_all()] == [
        str(tmp_path / name) for name in names
    ]


def test_plain_xyz_does_not_import_ase(tmp_path, monkeypatch):
    for name in {"ase", *(x for x in sys.modules if x.startswith("ase."))}:
        monkeypatch.setitem(sys.modules, name, None)
    assert state(write(tmp_path, "w.xyz", rows())) == NEUTRAL


@settings(max_examples=400)
@given(
    st.sampled_from(list(SAMPLES)),
    st.floats(0, 1),
    st.integers(0, 12),
    st.sampled_from(["", "\n", " ", "0", "-", "9e999", "x", "*", "$", "[", "null"]),
)
def test_a_damaged_file_gives_a_molecule_or_one_message(tmp_path_factory, name, where, cut, new):
    text = SAMPLES[name][0]
    at = int(where * len(text))
    path = write(tmp_path_factory.getbasetemp(), "damaged", text[:at] + new + text[at + cut :])
    try:
        assert np.isfinite(SystemSettings(path).read().nuclear_repulsion)
    except InputError as error:
        assert "\n" not in str(error)
