"""The `hamiltonian` section: what is added to the molecule's own energy."""

import dataclasses
import math
from typing import Any, Literal, Self

import numpy as np

from nnvmc.config.components import own_operator
from nnvmc.errors import InputError
from nnvmc.hamiltonian.external import Field, PointCharges
from nnvmc.hamiltonian.operator import OwnTerm
from nnvmc.hamiltonian.term import Term
from nnvmc.runtime.plugins import Call, listed
from nnvmc.systems.formats import point_charges
from nnvmc.systems.formats.cells import numbers_of
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.units import ANGSTROM_PER_BOHR

_STRONGEST_FIELD = 0.2  # Ha / (e bohr): helium's electrons would go over the barrier
_CLOSEST_CHARGE = 0.1  # bohr, to a nucleus
_UNSET = None, "", "None"  # the last is how a command line unsets a key


@dataclasses.dataclass(frozen=True)
class HamiltonianSettings:
    field: str | None = None
    point_charges: str | None = None
    unit: Literal["angstrom", "bohr"] | None = None
    terms: str | None = None

    def spelt_out(self, usual_unit: str) -> Self:
        """Checked, and in the one spelling by which runs are compared. It names no file."""
        keys: dict[str, Any] = dict.fromkeys(vars(self))
        if self.field not in _UNSET and any(vector := self._vector):
            keys["field"] = ",".join(map(repr, vector))
        if self.point_charges not in _UNSET:
            rows = point_charges.read_point_charges(str(self.point_charges))
            keys |= {"point_charges": point_charges.as_text(rows), "unit": self.unit or usual_unit}
        if self.terms not in _UNSET:
            calls = (Call.read(x, "hamiltonian.terms") for x in listed(str(self.terms)))
            keys["terms"] = ",".join(map(str, calls)) or None
        return type(self)(**keys)

    @property
    def changes(self) -> list[str]:
        """The keys that make it another Hamiltonian than the molecule's own."""
        return [f"hamiltonian.{k}" for k, x in vars(self).items() if x and k != "unit"]

    @property
    def summary(self) -> dict[str, object]:
        """For a result, in atomic units."""
        fields = {"field": self.field and list(self._vector), "terms": listed(self.terms or "")}
        return {k: x for k, x in (fields | {"point_charges": self._rows.tolist()}).items() if x}

    def additions(self) -> tuple[Term, ...]:
        terms: list[Term] = [Field(self._vector)] if self.field else []
        if self.point_charges:
            terms += [PointCharges(tuple(map(tuple, self._rows.tolist())))]
        own = (own_operator(x, "hamiltonian.terms") for x in listed(self.terms or ""))
        return *terms, *map(OwnTerm, own)

    def check(self, molecule: Molecule) -> None:
        gaps = self._rows[:, None, 1:] - np.reshape(molecule.coords, (-1, 3))
        for charge, atom in np.argwhere(np.linalg.norm(gaps, axis=-1) < _CLOSEST_CHARGE):
            raise InputError(
                f"Point charge {charge + 1} lies on atom {atom + 1} ({molecule.symbols[atom]}). "
                "Leave the molecule's own atoms out of hamiltonian.point_charges."
            )

    @property
    def _vector(self) -> tuple[float, ...]:
        vector = numbers_of("hamiltonian.field", str(self.field))
        if math.hypot(*vector) > _STRONGEST_FIELD:
            raise InputError(
                f"hamiltonian.field is above {_STRONGEST_FIELD}, and would pull the electrons off. "
                "Give it in atomic units: 0.01 is 0.514 V/Å."
            )
        return tuple(x + 0.0 for x in vector)  # without a negative zero

    @property
    def _rows(self) -> np.ndarray:
        """(charges, 4), in bohr."""
        rows = point_charges.read_point_charges(self.point_charges) if self.point_charges else ()
        scale = 1 if self.unit == "bohr" else 1 / ANGSTROM_PER_BOHR
        return np.reshape(rows, (-1, 4)) * [1, scale, scale, scale]
