"""Atoms in Cartesian or internal coordinates, as Gaussian and ORCA take them."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from nnvmc.systems.elements import read_element
from nnvmc.systems.formats.geometry import NUMBER, check_atom_count, number

_NO_ATOM = re.compile(r"(?:x|xx|da|bq)[0-9]*|-1|0|.*(?:-bq[0-9]*|:)", re.IGNORECASE)


def place(
    source: str, rows: Sequence[list[str]], variables: Mapping[str, float], angles: str = "degrees"
) -> tuple[list[str], list[list[float]]]:
    """Symbols and coordinates, less dummy and ghost atoms.

    A row is a label, then x, y and z, or up to three pairs of an earlier atom and a value.
    """
    from ase.io.zmatrix import parse_zmatrix

    check_atom_count(source, len(rows))
    labels, lines = [row[0] for row in rows], []
    for i, (_, *cells) in enumerate(rows):
        if len(cells) == 3:
            cells = ["0", *(_value(x, variables) for x in cells)]
        elif len(cells) == 2 * min(i, 3) and (i > 2 or all(len(x) != 4 for x in rows[:i])):
            cells[0::2] = [_reference(x, labels[:i]) for x in cells[0::2]]
            cells[1::2] = [_value(x, variables) for x in cells[1::2]]
        else:
            raise ValueError(f"{' '.join(rows[i])[:60]!r} does not place atom {i + 1}")
        lines.append(" ".join(["X", *cells]))
    with np.errstate(all="ignore"):
        positions = parse_zmatrix(lines, angle_units=angles).positions
    if not np.isfinite(positions).all():
        raise ValueError("a dihedral angle refers to three atoms on one line")
    real = [i for i, label in enumerate(labels) if not _NO_ATOM.fullmatch(label)]
    return [read_element(labels[i].partition("-")[0]) for i in real], positions[real].tolist()


def _value(token: str, variables: Mapping[str, float]) -> str:
    if NUMBER.fullmatch(token):
        return repr(number(token))
    name = token.lstrip("+-").lower()
    if name not in variables:
        raise ValueError(f"{token[:40]!r} is neither a number nor a variable with a value")
    return repr(-variables[name] if token[0] == "-" else variables[name])


def _reference(token: str, earlier: list[str]) -> str:
    if token.isdecimal():
        found = [int(token)] if 1 <= int(token) <= len(earlier) else []
    else:
        found = [i for i, label in enumerate(earlier, 1) if label.lower() == token.lower()]
    if len(found) != 1:
        raise ValueError(f"{token[:40]!r} does not name one earlier atom")
    return str(found[0])
