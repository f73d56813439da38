"""From a source's cell and the keys of `system` to the simulation cell and all that it holds."""

import math
import re
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from nnvmc.errors import InputError
from nnvmc.systems.formats import statements
from nnvmc.systems.formats.geometry import MAX_ATOMS, NUMBER, Geometry, number
from nnvmc.systems.lattice import Lattice, spelt
from nnvmc.systems.molecule import MAX_ELECTRONS, Molecule
from nnvmc.systems.units import ANGSTROM_PER_BOHR

if TYPE_CHECKING:
    from nnvmc.systems.formats.reading import SystemSettings

GAS = "gas"
_EXAMPLES = {"system.cell": "4,0,0; 0,4,0; 0,0,4", "system.supercell": "2,2,2"}
_EXAMPLES |= {"system.twist": "0.5,0,0", "hamiltonian.field": "0,0,0.01"}


def numbers_of(key: str, text: str, count: int = 3) -> list[float]:
    """Of one of the `_EXAMPLES`' keys."""
    tokens = re.findall(r"[^\s,;()\[\]xX\u00d7]+", text[:1000].replace("\N{MINUS SIGN}", "-"))
    if len(tokens) == count:
        found = [Fraction(x) if re.fullmatch(r"-?\d+/[1-9]\d*", x) else x for x in tokens]
        if all(isinstance(x, Fraction) or NUMBER.fullmatch(x) for x in found):
            values = [number(x) if isinstance(x, str) else float(x) for x in found]
            if all(map(math.isfinite, values)):
                return values
    raise InputError(f"{key} is {text[:60]!r}. Give {count} numbers, as in {_EXAMPLES[key]!r}.")


def supercell_of(text: str | None) -> tuple[int, ...]:
    counts = numbers_of("system.supercell", text or "1,1,1")
    if any(x < 1 or x % 1 for x in counts) or math.prod(counts) > MAX_ATOMS:
        raise InputError(
            f"system.supercell is {spelt(counts)}. Give three whole numbers from 1 on, which make "
            f"at most {MAX_ATOMS} cells."
        )
    return tuple(map(int, counts))


def as_text(vectors: ArrayLike) -> str:
    """The value of `system.cell`, to the last digit."""
    return "; ".join(",".join(map(repr, row)) for row in np.asarray(vectors).tolist())


def periodic(system: "SystemSettings", geometry: Geometry) -> Molecule | None:
    """The solid or the gas; or None for an isolated molecule, which may have none of their keys."""
    twist, repeats = (
        numbers_of("system.twist", system.twist or "0,0,0"),
        supercell_of(system.supercell),
    )
    if system.molecule == GAS:
        return _gas(system, twist)
    _refuse_keys(system, ("electrons", "rs"), f"is for system.molecule={GAS}")
    if system.ignore_cell or not (geometry.periodic or system.cell):
        _refuse_keys(system, ("supercell", "twist"), "needs a periodic cell that is not ignored")
        return None
    if system.cell and geometry.cell:
        raise InputError("It has a cell of its own. Unset system.cell.")
    rows = geometry.cell or (system.cell and numbers_of("system.cell", system.cell, 9))
    if not rows:
        raise InputError(
            "It is periodic, but not along three axes, or in a format whose cell nnvmc does not "
            "read. Save it as CIF or extended xyz, with vacuum along any open axis; or to run its "
            "atoms in isolation, set system.ignore_cell=True."
        )
    unit = geometry.unit or geometry.usual_unit or system.length_unit
    scale = 1 / ANGSTROM_PER_BOHR if unit == "angstrom" else 1
    vectors = scale * np.reshape(rows, (3, 3)) * np.array(repeats)[:, None]
    lattice = Lattice.of(vectors, repeats, twist)
    if (count := lattice.n_cells * len(geometry.symbols)) > MAX_ATOMS:
        raise InputError(f"The supercell has {count} atoms, and the limit is {MAX_ATOMS}.")
    charge, spin = statements.settle(geometry, system.charge, system.spin)
    if charge:
        raise InputError(f"A solid with a charge of {charge} has no energy. Set system.charge=0.")
    if system.spin is None and spin is not None:  # that of the source is of one cell
        spin *= lattice.n_cells
    coords = (lattice.repeats @ lattice.given)[:, None] + scale * np.array(geometry.coords)
    symbols = geometry.symbols * lattice.n_cells
    return Molecule.create(symbols, coords.reshape(-1, 3), 0, spin, lattice=lattice)


def _gas(system: "SystemSettings", twist: list[float]) -> Molecule:
    _refuse_keys(system, ("cell", "supercell", "charge", "ignore_cell"), "is not for the gas")
    if not (system.electrons and system.rs) or system.electrons > MAX_ELECTRONS:
        raise InputError(
            f"The gas needs system.electrons, such as 14 and at most {MAX_ELECTRONS:,}, and "
            "system.rs in bohr."
        )
    side = system.rs * (4 * math.pi * system.electrons / 3) ** (1 / 3)
    lattice = Lattice.of(side * np.eye(3), twist=twist)
    return Molecule.create((), (), -system.electrons, system.spin, lattice=lattice)


def _refuse_keys(system: "SystemSettings", names: tuple[str, ...], cause: str) -> None:
    for name in (x for x in names if getattr(system, x)):
        raise InputError(f"system.{name} {cause}. Unset it.")
