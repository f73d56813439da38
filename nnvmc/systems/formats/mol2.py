"""Tripos mol2 files. IOData takes their elements from the atoms' names, and so CA for calcium."""

import functools
import re

from nnvmc.errors import InputError
from nnvmc.systems.elements import read_element
from nnvmc.systems.formats import hydrogens, statements
from nnvmc.systems.formats.atom_names import element_of_name
from nnvmc.systems.formats.geometry import Geometry, Parser, check_atom_count, number, point


def frames(text: str, source: str) -> list[Parser]:
    records = re.split(r"(?i)@<TRIPOS>MOLECULE", re.sub(r"(?m)^#.*\n", "", text))[1:]
    return [functools.partial(_record, source, record) for record in records]


def _record(source: str, text: str) -> Geometry:
    header, *parts = re.split(r"(?i)@<TRIPOS>(\w+)", text)
    sections = {
        name.upper(): [line.split() for line in body.split("\n") if line.strip()]
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }
    rows, announced = sections.get("ATOM", []), int(header.split("\n")[2].split()[0])
    check_atom_count(source, len(rows))
    if len(rows) != announced:
        raise ValueError(f"it announces {announced} atoms, but {len(rows)} follow")
    partial = [number(row[8]) for row in rows if row[8:] and "NO_CHARGES" not in header]
    rows = [row for row in rows if row[5].upper().partition(".")[0] not in ("DU", "LP")]
    bonded = {atom for bond in sections.get("BOND", []) for atom in bond[1:3]}
    symbols = [_element(row[5], row[0] in bonded) for row in rows]
    coords = [point(row[2:5]) for row in rows]
    check_atom_count(source, len(rows))
    if rows[1:] and not any(map(any, coords)):
        raise InputError(f"{source} has no coordinates. Add them, as `obabel --gen3d` does.")

    # Charge models that know of no ions add up to zero for any molecule.
    stated = statements.summed("charges", partial if abs(sum(partial)) > 0.1 else [], "the atoms")
    geometry = Geometry(symbols, coords, stated, None, "angstrom", "CRYSIN" in sections)
    formal, atom = {}, ""
    for first, second, *_ in sections.get("UNITY_ATOM_ATTR", []):
        if first.isdecimal():
            atom = first
        elif first == "charge":
            formal[atom] = int(second)
    return hydrogens.by_length(geometry, [formal.get(row[0], 0) for row in rows])


def _element(kind: str, is_bonded: bool) -> str:
    """Of a Sybyl type such as C.ar, or of a force field's such as ca."""
    if sybyl := re.fullmatch(r"([A-Z][a-z]?)|([A-Za-z]{1,2})\..*", kind):
        return read_element(sybyl[1] or sybyl[2])
    return element_of_name(kind, False if is_bonded else None)
