"""Reaction energies, and differences between points that do not balance."""

import dataclasses

import pytest
from support import contents, tiny_config

from nnvmc import InputError
from nnvmc.report.result import JointResult
from nnvmc.scan import report, scan
from nnvmc.scan.plot import save_plot
from nnvmc.scan.reaction import Reaction


@pytest.fixture
def species(original):
    def made(name, energy, error=3e-4, remaining=1e-3, converged=True):
        own = {"energy": energy, "error": error, "remaining": remaining, "converged": converged}
        return dataclasses.replace(original[1], name=name, formula=name.rstrip("+"), **own)

    return made


def test_the_binding_energy_of_hydrogen_in_three_units(species):
    """D_e of H2 is 4.7477 eV (Kołos and Wolniewicz)."""
    results = [species("H2", -1.174476), species("H", -0.5, 2e-4, 2e-4)]
    reaction = Reaction.of([-1, 2], ["H2", "H"], [0, 0], results)
    assert str(reaction) == (
        "H2 → 2 H: ΔE = 109.49 ± 0.31 kcal/mol = 458.1 ± 1.3 kJ/mol = 4.748 ± 0.014 eV, "
        "converged (more training may shift it by 0.63 kcal/mol)"
    )
    assert reaction.as_dict()["ev"] == pytest.approx(4.7477, abs=1e-4)


def test_electrons_balance_the_charge_and_only_the_species_that_react_decide(species):
    results = [species("Li", -7.478), species("Li+", -7.28), species("H", -0.4, converged=False)]
    names, charges = ["Li", "Li+", "H"], [0, 1, 0]
    reaction = Reaction.of([-1, 1, 0], names, charges, results)
    assert (reaction.equation, reaction.converged) == ("Li → Li+ + e-", True)
    assert "NOT CONVERGED" in str(Reaction.of([-1, 1, 1], names, charges, results))


def test_only_points_with_the_same_atoms_are_compared(species, tmp_path):
    results = [species("LiH", -8.07), species("Li+", -7.28), species("Li", -7.48)]
    whole = JointResult.of(results, [], [])
    rows = report.rows_of([report.Label(x.name, 0, None, "bohr") for x in results], whole, None)
    assert [row["relative"] for row in rows] == [None, pytest.approx(0.2), 0]
    assert "kcal" not in report.as_text(rows, whole).splitlines()[1]
    save_plot(tmp_path / "scan.png", rows)
    assert contents(tmp_path)


@pytest.mark.parametrize(
    ("coefficients", "message"),
    [
        ("-1,1", "2 entries for the 3 points LiH, Li, H"),
        ("1,1,1", "both sides"),
        ("0,0,0", "both sides"),
        ("-1,1,2", "reactants have 1 H and the products 2"),
        ("-1,0,1", "reactants have 1 Li and the products 0"),
        ("-1,1,x", "scan.coefficients"),
    ],
)
def test_a_reaction_that_does_not_balance_is_refused(tmp_path, coefficients, message):
    keys = {"system__molecule": "LiH,Li,H", "scan__coefficients": coefficients}
    with pytest.raises(InputError, match=message):
        scan(tiny_config(tmp_path / "scan", **keys))
    assert not list(tmp_path.iterdir())
