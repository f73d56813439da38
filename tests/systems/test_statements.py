"""Charge and spin, wherever an xyz file or its folder states them; and what else its rows hold."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnvmc import InputError
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.systems.formats.xyz import split_frames

ROWS = ["O 0.0 0.1 0.2", "H 0.0 0.1 1.17"]


def xyz(comment="", extra=("", "")):
    return "\n".join(["2", comment, *(f"{a} {b}" for a, b in zip(ROWS, extra, strict=True))])


@pytest.fixture
def read(tmp_path):
    def read(text, beside=None, **keys):
        for name, content in ({"oh.xyz": text} | (beside or {})).items():
            (tmp_path / name).write_text(content)
        return SystemSettings(str(tmp_path / "oh.xyz"), **keys).read_one()

    return read


def state(reading):
    return reading.molecule.charge, reading.molecule.spin if reading.is_spin_stated else None


@pytest.mark.parametrize(
    ("comment", "charge", "spin"),
    [
        ("-1 1 from a table", -1, 0),
        ("1 3 hydroxyl cation", 1, 2),
        ("+1,3", 1, 2),
        ("my ion -1 1", -1, 0),
        ("{'charge': 1, 'spin': 2}", 1, 2),
        ('{"molecular_charge": -1.0, "molecular_multiplicity": 1}', -1, 0),
        ("tot_charge=-1", -1, None),
        ("Net charge: 1-", -1, None),
        ("an ion with a total charge of +1.", 1, None),
        ("charge=1,mult=3", 1, 2),
        ("Charge = 1 Multiplicity = 3", 1, 2),
        ("charge, multiplicity: 1 3", 1, 2),
        ("--chrg 1 --uhf 2", 1, 2),
        ("uhf=3", 0, 3),
        ("unpaired_electrons=3", 0, 3),
        ("3 unpaired electrons", 0, 3),
        ("2S+1=4", 0, 3),
        ("spin=3/2", 0, 3),
        ("spin multiplicity: quartet", 0, 3),
        ("id = X | q = 1 | S = 1 | size = 2", 1, 2),
        ('charge=1 spin=3 nbo_charges="0.4 0.6" unrestricted=T', 1, 2),
        ("OH-", -1, None),
        ("OH\N{SUPERSCRIPT MINUS} anion", -1, None),
        ("charge \N{EN DASH}1", -1, None),
        ("charge(+1) mul=3", 1, 2),
        ("c=1 m=3", 1, 2),
        ("nalpha=6 nbeta=3", 0, 3),
        ("step 0 1", 0, None),
        ("O 2s 1 hole", 0, None),
        ("hydroxide anion, charge=-1", -1, None),
        ("Mulliken charge 1 on H", 0, None),
        ("Mulliken charge: -1", 0, None),
        ("mulliken_charge=0.3 max_spin=1", 0, None),
        ("a charge of 1 on oxygen, spin density 1", 0, None),
        ("charge-transfer state with spin-orbit coupling", 0, None),
        ("UHF/6-31G* E(UHF)=-75.38 UHF 3-21G", 0, None),
        ("energy: -4.43 gnorm: 0.0002 xtb: 6.7.1 (abc1234)", 0, None),
        ("Coordinates from ORCA-job input E -75.6", 0, None),
        ("i = 1, time = 0.5, E = -16.4", 0, None),
        ("from 1,2 dichloroethane in a multiple 3 step discharge 2", 0, None),
        ("1,3 butadiene fragment", 0, None),
        ("the radical left by the neutral loss from a larger cation", 0, None),
    ],
)
def test_comment_lines_state_a_charge_and_spin_but_prose_does_not(read, comment, charge, spin):
    assert state(read(xyz(comment))) == (charge, spin)


@pytest.mark.parametrize(
    ("comment", "cause", "keys"),
    [
        ("charge=1 charge=-1", "disagree on the charge", {"charge": 1}),
        ("mult=2 uhf=3", "disagree on the spin", {"spin": 1}),
        ("quartet mult=2", "disagree on the spin", {"spin": 1}),
        ("charge=0.5", "cannot be read as a charge", {"charge": 0}),
        ("charge: negative", "cannot be read as a charge", {"charge": -1}),
        ("dimer_charge=1", "cannot be read as a charge", {"charge": 0}),
        ("multiplicity=0", "cannot be read as a spin", {"spin": 1}),
        ("spin=high", "cannot be read as a spin", {"spin": 3}),
        ("multiplicity=3", "does not fit 9 electrons", {"charge": 1}),
        ("nelec=10", "cannot be read as a charge", {"charge": -1}),
        ("hydroxide (-1)", "cannot be read as a charge", {"charge": -1}),
        ("hydroxide anion", "leaves the charge open", {"charge": -1}),
    ],
)
def test_conflicts_and_unreadable_statements_are_refused_until_a_key_settles_them(
    read, comment, cause, keys
):
    with pytest.raises(InputError, match=cause):
        read(xyz(comment))
    molecule = read(xyz(comment), **keys).molecule
    assert {key: getattr(molecule, key) for key in keys} == keys


def test_a_sources_spin_belongs_to_its_charge(read):
    assert state(read(xyz("1 3"), charge=-1)) == (-1, None)
    assert state(read(xyz("1 3"), charge=1)) == (1, 2)
    assert state(read(xyz("mult=3"), charge=1)) == (1, 2)


def test_chrg_and_uhf_beside_a_file_are_read(read):
    assert state(read(xyz(), {".CHRG": "+1\n", ".UHF": " 2 ", "opt.xyz": xyz()})) == (1, 2)
    with pytest.raises(InputError, match=r"comment line and '\+1' in .*CHRG disagree"):
        read(xyz("charge=-1"))
    assert state(read(xyz("charge=-1"), charge=-1, spin=0)) == (-1, 0)
    with pytest.raises(InputError, match="UHF cannot be read as a spin"):
        read(xyz(), {".UHF": ""})


def test_a_chrg_among_other_molecules_is_nobodys(read):
    with pytest.raises(InputError, match=r"may be meant for he\.xyz"):
        read(xyz(), {".CHRG": "1", "he.xyz": "He 0 0 0"})
    assert state(read(xyz("charge=1"))) == (1, None)


def test_columns_of_charges_and_moments_add_up(read):
    comment = "Properties=species:S:1:pos:R:3:initial_charges:R:1:magmoms:R:1"
    assert state(read(xyz(comment, ("0.4 1.9", "0.6 0.1")))) == (1, 2)
    assert state(read(xyz(comment + " charge=-1", ("0 0", "0 0")))) == (-1, None)
    with pytest.raises(InputError, match=r"initial_charges .* 0\.5, cannot be read"):
        read(xyz(comment, ("0.5 0", "0 0")))


@pytest.mark.parametrize(
    "text",
    [
        "0 2\nO -1 0.0 0.1 0.2\nH 0 0.0 0.1 1.17",
        "2\n\nO 0 0.0 0.1 0.2\nH 0 0.0 0.1 1.17",
        "2\nProperties=id:I:1:species:S:1:pos:R:3\n1 O 0 .1 .2\n2 H 0 .1 1.17",
        "2\ngdb 9\nO\t0.\t1.*^-1\t.2\t-0.3\nH\t0\t.1\t1.17\t0.3\n3700.\n[OH]\t[OH]\nInChI=1S/HO",
        "2;;;\n;;;\nO;0;0.1;0.2\n;;;\nH;0;0.1;1.17\n;;;\n",
        '"2","","",""\n"a, b","","",""\n"O","0","0.1","0.2"\n,,,\n"H","0","0.1","1.17"',
        "Element;X;Y;Z\nO;0;0,1;0,2\nH;0;0,1;1,17",
        "My radical,,,\n\nz (Å),y (Å),x (Å),symbol\n0.2,0.1,0,O\n1.17,0.1,0,H",
    ],
    ids=["freeze", "free", "species", "qm9", "semicolons", "quotes", "commas", "heading"],
)
def test_flags_and_spreadsheet_rows_read_as_clean_ones(read, text):
    molecule, clean = read(text).molecule, read(xyz()).molecule
    assert (molecule.symbols, molecule.charge) == (clean.symbols, 0)
    np.testing.assert_allclose(molecule.coords, clean.coords)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("O -1 0 0 0\nH 0 0 0 1", "column of whole numbers"),
        ("1 8 0 0.0 0.1 0.2\n2 1 0 0.0 0.1 1.17", "column of whole numbers"),
        ("H 0 0 0; H 0 0 0.74", "several atoms"),
    ],
)
def test_rows_that_read_in_two_ways_are_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


WORDS = ["charge", "mult", "spin", "uhf", "S", "q", "=", ":", " ", ",", ";", '"', "_", "-", "+"]


@given(st.lists(st.sampled_from([*WORDS, "0", "1", "2", ".5", "/2", "e999", "OH", "triplet"])))
def test_no_comment_changes_the_atoms_or_raises_more_than_an_input_error(words):
    try:
        geometry = split_frames(xyz("x " + "".join(words)), "file")[0].parse()
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert geometry.coords == [[0, 0.1, 0.2], [0, 0.1, 1.17]]
