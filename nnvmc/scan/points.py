"""From the `scan` section of a config to its molecules."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnvmc.config.options import Option
from nnvmc.config.schema import Settings
from nnvmc.errors import InputError
from nnvmc.scan import cells
from nnvmc.systems.bond_lengths import bonds
from nnvmc.systems.formats.reading import check_molecule_count
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.names import usual_formula
from nnvmc.systems.units import ANGSTROM_PER_BOHR
from nnvmc.types import Count, Positive


class Point(NamedTuple):
    source: str
    molecule: Molecule
    length: float | None  # of the bond that is stretched, in `system.unit`
    is_spin_stated: bool


def scan_points(settings: Settings) -> list[Point]:
    """For each charge and spin, each source at each length. An unstated spin is provisional."""
    scan, system = settings.scan, settings.system
    lengths, bond = _values(scan.lengths, Positive, "lengths"), _values(scan.bond, Count, "bond")
    if bond and not lengths:
        raise InputError("scan.bond is set, but not scan.lengths. List the bond's lengths there.")
    in_bohr = 1 / ANGSTROM_PER_BOHR if system.length_unit == "angstrom" else 1
    points: list[Point] = []
    for (charge, spin), variant in itertools.product(_states(settings), cells.variants(settings)):
        for reading in dataclasses.replace(variant, charge=charge, spin=spin).read_all():
            check_molecule_count("The scan", len(points) + max(len(lengths), 1))
            unit = 1 if reading.molecule.is_gas else in_bohr
            stretched = [(_stretched(reading.molecule, bond, x * unit), x) for x in lengths]
            for molecule, length in stretched or [(reading.molecule, None)]:
                points.append(Point(reading.label, molecule, length, reading.is_spin_stated))
    return points


def coefficients_of(given: object) -> list[float]:
    """`scan.coefficients`, checked. Empty if there are none."""
    return _values(tuple(given) if isinstance(given, list) else given, float, "coefficients")


def _values(given: object, kind: object, name: str) -> list[Any]:
    listed = () if given is None else given if isinstance(given, tuple) else (given,)
    return [Option(kind, None).check(f"An entry of scan.{name}", value) for value in listed]


def _states(settings: Settings) -> list[tuple[int | None, int | None]]:
    scan, system = settings.scan, settings.system
    charges = _values(scan.charges, int, "charges") or [system.charge]
    spins = _values(scan.spins, int | None, "spins") or [system.spin]
    count = max(len(charges), len(spins))
    if min(len(charges), len(spins)) not in (1, count):
        raise InputError(
            f"scan.charges has {len(charges)} entries and scan.spins {len(spins)}. They are taken "
            "in pairs, so give as many of each."
        )
    return [(charges[i % len(charges)], spins[i % len(spins)]) for i in range(count)]


def _stretched(molecule: Molecule, bond: list[int], length: float) -> Molecule:
    """The bond's second atom moves along it, with all that hangs on that atom."""
    if molecule.lattice:
        if bond:
            raise InputError("In a periodic cell, scan.lengths sets its size. Unset scan.bond.")
        return cells.resized(molecule, length)
    n_atoms = len(molecule.symbols)
    bond = bond or [1, 2] * (n_atoms == 2)
    if len(bond) != 2 or bond[0] == bond[1] or max(bond) > n_atoms:
        raise InputError(
            f"scan.lengths needs a bond, and {usual_formula(molecule)} has atoms 1 to {n_atoms}. "
            "Set scan.bond to two different ones, as in [1, 2]."
        )
    fixed, moved = bond[0] - 1, bond[1] - 1
    bonded = bonds(molecule)
    bonded[fixed, moved] = bonded[moved, fixed] = False
    moves = np.arange(n_atoms) == moved
    while (grown := bonded[moves].any(0) | moves).sum() > moves.sum():
        moves = grown
    if moves[fixed]:
        raise InputError(
            f"Other bonds join atoms {bond[0]} and {bond[1]} of {usual_formula(molecule)} too, "
            "as in a ring, so it is unclear what should move. Give system.molecule a file with a "
            "frame for each point."
        )
    coords = np.array(molecule.coords)
    axis = coords[moved] - coords[fixed]
    coords[moves] += axis * (length / np.linalg.norm(axis) - 1)
    fields: dict[str, Any] = vars(molecule) | {"coords": coords}
    try:
        return Molecule.create(**fields)
    except InputError as error:
        raise InputError(f"scan.lengths, at {length:.6g} bohr: {error}") from None


def check_points(points: Sequence[Molecule], reference: int | None) -> None:
    if len(points) < 2:
        raise InputError(
            "A scan needs at least two points. Set scan.lengths, scan.charges or scan.spins, or "
            "give system.molecule a list, a folder or a file with several frames."
        )
    if len({(bool(x.lattice), x.is_gas) for x in points}) > 1:
        raise InputError("A scan takes molecules, solids or gases, and these are mixed. Split it.")
    first: dict[Molecule, int] = {}
    for i, point in enumerate(points):
        if first.setdefault(point, i) != i:
            raise InputError(
                f"Points {first[point]} and {i} of the scan have the same geometry, "
                "charge and spin. Remove one."
            )
    if reference is not None and reference >= len(points):
        raise InputError(
            f"scan.reference is {reference}, but the points are 0 to {len(points) - 1}. Lower it."
        )
