"""The choice of spin, against ground states that are known from spectroscopy."""

import math

import numpy as np
import pytest
from ase.build import molecule as g2
from support import build

from nnvmc.chemistry import spin_states
from nnvmc.chemistry.spin_states import ground_spin, higher_spin_gap
from nnvmc.errors import InputError

slow = pytest.mark.slow


def methylene(degrees):
    x, y = 1.08 * math.cos(math.radians(degrees / 2)), 1.08 * math.sin(math.radians(degrees / 2))
    return build(f"C; H {x} {y}; H {x} {-y}")


def annulene(n, charge):
    radius = 0.71 / math.sin(math.pi / n)
    angles = 2 * math.pi * np.arange(n) / n
    rings = ("C", radius), ("H", radius + 1.08)
    rows = (f"{x} {r * math.cos(a)} {r * math.sin(a)}" for x, r in rings for a in angles)
    return build(";".join(rows), charge)


@pytest.mark.parametrize(
    ("molecule", "spin"),
    [
        (build("O; O 1.208"), 2),
        (build("N; H 1.036").with_ecp("ccecp", ["N"]), 2),
        (build("O; H 1.029", charge=1), 2),
        (build("O; O 1.208; O 0 3.3; H 0 2.34; H 0.93 3.55"), 2),
        pytest.param(build("O; O 1.208; Na 4.5", charge=1), 2, marks=slow),
        (methylene(134), 2),
        (build("B; H 1.232"), 0),
        (build("C; H 1.12"), 1),
        pytest.param(build("B; B 1.59"), 2, marks=slow),
        pytest.param(build("S; O 1.481"), 2, marks=slow),
        pytest.param(build("C; C 1.243"), 0, marks=slow),
        pytest.param(build("C; C 1.4", charge=1), 3, marks=slow),
        pytest.param(annulene(4, 0), 0, marks=slow),
        pytest.param(annulene(5, 1), 2, marks=slow),
    ],
)
def test_a_doubtful_molecule_gets_its_ground_states_spin(molecule, spin):
    assert ground_spin([molecule]).spin == spin


@pytest.mark.parametrize(
    "name", ["LiH", "H2O", "CH3", "NO2", "SO2", "BF3", "C6H6", "CH3NO2", "C60"]
)
def test_an_ordinary_molecule_needs_no_calculation(name, monkeypatch):
    monkeypatch.delattr(spin_states, "ladder")
    molecule = build(g2(name))
    assert ground_spin([molecule]).spin == molecule.numbers.sum() % 2
    assert name == "C60" or higher_spin_gap(molecule) == math.inf


@pytest.mark.parametrize(
    ("atoms", "charge", "spin"),
    [
        ("H; H 3", 0, 0),
        ("N; N 2.117", 0, 0),
        ("Li; H 3.175", 0, 0),
        ("He; H 8", 1, 0),
        ("O; H 0.96; H -0.7 2.8", 0, 0),
        (";".join(f"H {1.9 * i}" for i in range(10)), 0, 0),
        ("H; H 1.4; H 1.4 1.4; H 0 1.4", 0, 0),
        ("N; H 3", 0, 2),
    ],
)
def test_a_stretched_bond_keeps_the_spin_of_equilibrium(atoms, charge, spin):
    assert ground_spin([build(atoms, charge)]).spin == spin


def test_a_scan_takes_the_spin_of_its_most_stable_geometry():
    assert ground_spin([build(f"N; H {d}") for d in np.linspace(5, 0.6, 1000)]).spin == 2
    assert ground_spin([methylene(angle) for angle in (90, 135)]).spin == 2


@pytest.mark.parametrize("molecule", [methylene(102), build("Fe; O 1.616"), build("Fe", -1)])
def test_a_close_call_is_left_to_the_user(molecule):
    with pytest.raises(InputError, match=r"too close to call.*Set system.spin.*(triplet|quartet)"):
        ground_spin([molecule])


def test_empty_and_full_d_shells_are_not_in_doubt():
    ticl4 = "Ti; Cl 1.25 1.25 1.25; Cl 1.25 -1.25 -1.25; Cl -1.25 1.25 -1.25; Cl -1.25 -1.25 1.25"
    assert [ground_spin([build(x)]).spin for x in (ticl4, "Zn; Cl 2.07; Cl -2.07")] == [0, 0]


def test_atoms_and_ions_have_the_multiplicity_of_their_ground_term():
    terms = {"C": [3, 2, 1], "Cr": [7, 6, 5], "Fe": [5, 6, 5, 6], "Co": [4, 3, 4], "Y": [2, 1, 2]}
    terms |= {"Cu": [2, 1, 2], "Ru": [5, 4, 5], "Pd": [1, 2, 3], "I": [2, 3, 4]}
    for symbol, expected in terms.items():
        assert [ground_spin([build(symbol, q)]).spin + 1 for q in range(len(expected))] == expected


@pytest.mark.parametrize(
    ("molecule", "lowest", "highest"),
    [
        (build("O; O 1.208", spin=0), -0.041, -0.031),  # measured: -0.036 Ha
        (build("C", spin=0), -0.07, -0.03),  # measured: -0.046 Ha
        (build("H; H 3"), 0, 0.005),
        (build("Li; H 4"), 0, 0.02),
        (build("Be"), 0.04, math.inf),
        (build("C"), 0.04, math.inf),
        (build("O; O 1.208", spin=-2), 0.04, math.inf),
        (build("Fe; O 1.616", spin=0), -1, 0),
    ],
)
def test_the_gap_to_a_higher_spin(molecule, lowest, highest):
    assert lowest <= higher_spin_gap(molecule) <= highest
