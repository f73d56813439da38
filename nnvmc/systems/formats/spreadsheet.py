"""Rows of atoms as a spreadsheet saves them."""

import csv
import re
from collections.abc import Sequence

from nnvmc.systems.formats.text import MAX_LINE_LENGTH

_MARKS = re.compile(r'^\s*[",]|;|,\s*$|\t[+-]?[0-9]+,[0-9]|[,\t]"')
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?")


def plain_lines(text: str) -> list[str]:
    lines = text.split("\n")
    return list(map(_plain, lines)) if re.search('[,;"]', text) else lines


def _plain(line: str) -> str:
    """The cells of a row between blanks, without quotes or empty cells at its ends."""
    if len(line) > MAX_LINE_LENGTH or not _MARKS.search(line):
        return line
    delimiter = next(x for x in ";\t, " if x in line or x == " ")
    cells = [
        x.strip() for x in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    ]
    filled = [i for i, cell in enumerate(cells) if cell]
    if len(filled) > 3:  # between such cells, a comma can only be a decimal one
        cells = [x.replace(",", ".") if _DECIMAL_COMMA.fullmatch(x) else x for x in cells]
    return " ".join(x or "?" for x in cells[filled[0] : filled[-1] + 1]) if filled else ""


def heading(line: str) -> dict[str, Sequence[int]]:
    """The columns that a row such as `element,x,y,z` names. Empty for any other row."""
    names = re.sub(r"[(\[][^)\]]{0,20}[)\]]", "", line[:1000].lower()).replace(",", " ").split()
    if not {"x", "y", "z"} <= set(names) or any(re.search("[=.:]", x) for x in names):
        return {}
    columns: dict[str, Sequence[int]] = {name: [i] for i, name in enumerate(names)}
    position = [columns[axis][0] for axis in "xyz"]  # an earlier Z is the atomic number
    species = [columns[x] for x in names if re.fullmatch(r"(element|symbol|species)s?", x)]
    beside = [min(position) - 1 if min(position) else 3]
    return columns | {"species": species[0] if species else beside, "pos": position}
