"""A reaction energy, sum_i c_i E_i over a scan's points, where reactants have c_i < 0."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Self

from nnvmc.errors import InputError
from nnvmc.report.result import Result, format_energy
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.names import usual_formula
from nnvmc.systems.units import PER_HARTREE

_ROUNDING = 1e-9  # of a count of atoms


def check_balance(coefficients: Sequence[float], molecules: Sequence[Molecule]) -> None:
    """The atoms must balance. Electrons need not: a free one has no energy."""
    if len(coefficients) != len(molecules):
        raise InputError(
            f"scan.coefficients has {len(coefficients)} entries for the {len(molecules)} points "
            f"{', '.join(map(usual_formula, molecules[:8]))}. Give one for each, such as -1,1,1."
        )
    if not min(coefficients) < 0 < max(coefficients):
        raise InputError(
            "scan.coefficients needs both sides of a reaction. Make those of the reactants "
            "negative, and those of the products positive."
        )
    left, right = (collections.defaultdict[str, float](float) for _ in range(2))
    for coefficient, molecule in zip(coefficients, molecules, strict=True):
        for symbol in molecule.symbols:
            (right if coefficient > 0 else left)[symbol] += abs(coefficient)
    for symbol in sorted(left | right):
        if not abs(left[symbol] - right[symbol]) < _ROUNDING:
            raise InputError(
                f"The reaction does not balance: the reactants have {left[symbol]:.10g} {symbol} "
                f"and the products {right[symbol]:.10g}. Correct scan.coefficients."
            )


@dataclasses.dataclass(frozen=True)
class Reaction:
    """Products minus reactants, in Ha, with clamped nuclei."""

    equation: str
    coefficients: list[float]
    energy: float
    error: float  # the points' are independent
    converged: bool  # every species
    remaining: float  # of the side that has more: all energies are too high, so the rest cancels

    @classmethod
    def of(
        cls,
        coefficients: Sequence[float],
        names: Sequence[str],
        charges: Sequence[int],
        results: Sequence[Result],
    ) -> Self:
        terms = [(c, result) for c, result in zip(coefficients, results, strict=True) if c]
        electrons = sum(c * charge for c, charge in zip(coefficients, charges, strict=True))
        species = [*zip(coefficients, names, strict=True), (electrons, "e-")]
        sides = [
            " + ".join(
                f"{abs(c):g} " * (abs(c) != 1) + name for c, name in species if sign * c > _ROUNDING
            )
            for sign in (-1, 1)
        ]
        return cls(
            " → ".join(sides),
            list(coefficients),
            sum(c * x.energy for c, x in terms),
            math.hypot(*(c * x.error for c, x in terms)),
            all(x.converged for _, x in terms),
            max(sum(abs(c) * x.remaining for c, x in terms if sign * c > 0) for sign in (-1, 1)),
        )

    def as_dict(self) -> dict[str, object]:
        converted: dict[str, object] = {}
        for unit, factor in PER_HARTREE.items():
            key = unit.lower().replace("/", "_")
            converted |= {key: factor * self.energy, f"{key}_error": factor * self.error}
        return dataclasses.asdict(self) | converted

    @property
    def verdict(self) -> str:
        shift = float(f"{PER_HARTREE['kcal/mol'] * self.remaining:.2g}")
        word = "converged" if self.converged else "NOT CONVERGED"
        return f"{word} (more training may shift it by {shift:g} kcal/mol)"

    def __str__(self) -> str:
        figures = (
            format_energy(x * self.energy, x * self.error, u) for u, x in PER_HARTREE.items()
        )
        return f"{self.equation}: ΔE = {' = '.join(figures)}, {self.verdict}"
