"""What nnvmc calls things."""

import dataclasses

import pytest

from nnvmc import InputError
from nnvmc.config import default_config, load_config
from nnvmc.config.overrides import apply_overrides
from nnvmc.systems.builtin import display_name
from nnvmc.systems.elements import SYMBOLS
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.names import usual_formula


def chain(symbols, charge=0):
    return Molecule.create(symbols, [[0, 0, 2.1 * i] for i in range(len(symbols))], charge)


@pytest.mark.parametrize(
    ("atoms", "name"),
    [
        *[("H Li", "LiH"), ("Cl H", "HCl"), ("H H N H", "NH3"), ("F H", "HF"), ("H O", "OH")],
        *[("Cl Na", "NaCl"), ("O S O", "SO2"), ("F O F", "OF2"), ("H S H", "H2S"), ("C Si", "SiC")],
        *[("N C H", "HCN"), ("C N H", "HNC"), ("H O Na", "NaOH"), ("Cl O H", "HOCl")],
        *[("H O N O O", "HNO3"), ("H C C H", "C2H2"), ("O C O", "CO2"), ("H H Si H H", "SiH4")],
    ],
)
def test_a_molecule_has_the_name_that_chemists_write(atoms, name):
    assert display_name(chain(atoms.split())) == name


def test_every_element_has_a_place_in_a_name():
    assert {usual_formula(chain([x, "F"])) for x in SYMBOLS} == {f"{x}F" for x in SYMBOLS} - {
        "FF"
    } | {"F2"}


def test_a_force_is_on_a_numbered_atom(original):
    figures = {"symbols": ["Li", "H"], "forces": [[0, 0, 1]] * 2, "forces_error": [[1] * 3] * 2}
    assert "force on atom 2 (H) " in str(dataclasses.replace(original[1], **figures))


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("system.multiplicity", "Set system.spin, .* less 1"),
        ("scan.multiplicities", "Set scan.spins"),
        ("molecule", "Did you mean 'system.molecule'"),
        ("train.walkers", "or 'sampler.walkers'"),
        ("optimiser.damping", "Did you mean 'optimizer.damping'"),
        ("system.xyzzy", "Choose from: molecule, "),
        ("xyzzy", "Choose from: workdir, "),
    ],
)
def test_an_unknown_key_gets_a_short_hint(key, hint):
    with pytest.raises(InputError, match=hint) as caught:
        apply_overrides(default_config(), {key: "3"})
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize("name", ["water.xyz", "water.gjf", "H2O"])
def test_a_molecule_in_place_of_a_config_is_sent_to_its_key(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "water.xyz").write_text("1\n\nH 0 0 0\n")
    with pytest.raises(InputError, match=f"--config.system.molecule={name}"):
        load_config(name)
