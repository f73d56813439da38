import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyscf import gto
from pyscf.data import elements

from nnvmc import InputError
from nnvmc.systems.builtin import builtins, recognise
from nnvmc.systems.elements import SYMBOLS
from nnvmc.systems.reading import SystemSettings
from nnvmc.systems.xyz import parse_inline, parse_xyz

ATOMS = "O 0 0 0.12\nH 0 0.76 -0.47\nH 0 -0.76 -0.47\n"
WATER = f"3\nwater\n{ATOMS}"


def read_file(tmp_path, content, **options):
    path = tmp_path / "molecule.xyz"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return SystemSettings(str(path), **options).read()


@pytest.mark.parametrize("name", builtins())
def test_builtins_agree_with_pyscf(name):
    m = SystemSettings(name).read()
    atoms = list(zip(m.symbols, m.coords, strict=True))
    mole = gto.M(atom=atoms, unit="bohr", charge=m.charge, spin=m.spin)
    assert (m.n_up, m.n_down) == mole.nelec
    assert m.nuclear_repulsion == pytest.approx(mole.energy_nuc())
    assert recognise(m).molecule == m


def test_symbols_and_atomic_spins_agree_with_pyscf():
    assert list(SYMBOLS) == elements.ELEMENTS[1:55]
    for z, symbol in enumerate(SYMBOLS, 1):
        shells = zip(elements.CONFIGURATION[z], (2, 6, 10, 14), strict=True)
        unpaired = sum(min(n % size, size - n % size) for n, size in shells)
        assert SystemSettings(f"{symbol} 0 0 0").read().spin == unpaired, symbol


def test_inline_atoms_are_in_angstrom_like_pyscfs():
    text = "Li 0 0 0; H 0 0 1.595"
    assert np.allclose(SystemSettings(text).read().coords, gto.M(atom=text).atom_coords())
    assert SystemSettings(text, unit="bohr").read().coords[1] == (0, 0, 1.595)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (SystemSettings("H2", charge=1), (1, 0)),
        (SystemSettings("H", charge=-1), (1, 1)),
        (SystemSettings("O", charge=1), (5, 2)),
        (SystemSettings("Li+", charge=0), (2, 1)),
        (SystemSettings("H4_chain", spin=4), (4, 0)),
        (SystemSettings("H", spin=-1), (0, 1)),
    ],
)
def test_charge_and_spin(settings, expected):
    assert (settings.read().n_up, settings.read().n_down) == expected


def test_a_reference_energy_needs_the_same_molecule_in_any_frame():
    assert recognise(SystemSettings("H 1 2 3; Li 1 5.015 3", "bohr").read()).name == "LiH"
    assert recognise(SystemSettings("Li", charge=1).read()).name == "Li+"
    assert recognise(SystemSettings("H 0 0 0; Li 0 0 3.1", "bohr").read()) is None
    assert recognise(SystemSettings("LiH", spin=2).read()) is None


@pytest.mark.parametrize(
    "content",
    [
        ATOMS,
        WATER.replace("\n", "\r\n").rstrip(),
        WATER.replace("water", "") + "\n \n",
        WATER.replace(" ", "\t").lower(),
        WATER.encode("utf-8-sig"),
        WATER.encode("utf-16"),
        WATER.replace("water", "eau, Å").encode("latin-1"),
        WATER.replace("O ", "8 ").replace("H ", "H1 "),
        WATER.replace("0.12", "1.2D-01"),
        WATER.replace("O ", "O 8.0 ").replace("H ", "H 1.0 "),
        "3\n\n" + ATOMS.replace("\n", " 7\n"),
        "3\n\n" + ATOMS.replace(" ", ","),
        '3\nProperties=species:S:1:q:R:1:pos:R:3 pbc="F F F"\n' + ATOMS.replace(" 0 ", " 9 0 ", 3),
    ],
)
def test_spellings_of_one_file(tmp_path, content):
    molecule = read_file(tmp_path, content)
    assert molecule.formula == "H2O"
    np.testing.assert_allclose(molecule.coords, gto.M(atom=ATOMS).atom_coords())


@pytest.mark.parametrize(
    ("comment", "charge", "spin"),
    [
        ("1 2", 1, 1),
        ("Charge: +1", 1, 1),
        ("charge=-2 multiplicity=3", -2, 2),
        ("charge = 2, CAS 74-85-1", 2, 0),
        ("7732-18-5 energy -76.4", 0, 0),
    ],
)
def test_the_comment_line_can_state_charge_and_multiplicity(tmp_path, comment, charge, spin):
    molecule = read_file(tmp_path, WATER.replace("water", comment))
    assert (molecule.charge, molecule.spin) == (charge, spin)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "0 atoms"),
        (WATER + WATER, "several frames"),
        (WATER.replace("3", "4", 1), "announces 4 atoms"),
        (WATER.replace("water", 'Lattice="9 0 0 0 9 0 0 0 9"'), "periodic"),
        (WATER.replace("O", "Qq"), "line 3: 'Qq' is not a supported element"),
        (WATER.replace("0.12", "nan"), "line 3: .* three finite coordinates"),
        (WATER.replace(".", ","), "decimal points"),
        (WATER.replace("0.12", "0.12 5"), "same columns"),
        (WATER.replace("0.12", "1e999"), "not finite"),
        (WATER.replace("-0.76", "0.76"), "Atoms 2 .* and 3 .* same point"),
        (WATER + " " * 2**20, "larger than"),
    ],
    ids=lambda x: x[:20],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_file(tmp_path, content)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (SystemSettings("lih"), "Did you mean 'LiH'"),
        (SystemSettings("He2"), "not a built-in"),
        (SystemSettings("absent.xyz"), "Cannot read absent.xyz"),
        (SystemSettings("LiH", spin=1), "cannot have spin 1"),
        (SystemSettings("H2", spin=4), "cannot have spin 4"),
        (SystemSettings("H", charge=1), "no electrons"),
        (SystemSettings("Fe", charge=2), "Set system.spin"),
    ],
)
def test_bad_systems_are_refused_with_the_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        settings.read()


@given(st.lists(st.tuples(st.sampled_from(SYMBOLS), *[st.floats(-1e3, 1e3)] * 3), min_size=1))
def test_written_atoms_read_back_exactly(atoms):
    lines = [" ".join(map(str, atom)) for atom in atoms]
    text = "\n".join([str(len(atoms)), "", *lines])
    for geometry in (parse_xyz(text, "file"), parse_inline(";".join(lines))):
        assert [(s, *x) for s, x in zip(geometry.symbols, geometry.coords, strict=True)] == atoms


@given(st.text("HOli 0123.,;-eD#\n\t\0²"))
def test_any_text_gives_a_molecule_or_an_input_error(text):
    try:
        molecule = SystemSettings(text).read()
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert np.isfinite(molecule.nuclear_repulsion)
