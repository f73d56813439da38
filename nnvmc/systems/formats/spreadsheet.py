"""Rows of atoms as a spreadsheet saves them."""

import csv
import re

from nnvmc.systems.formats.text import MAX_LINE_LENGTH

_MARKS = re.compile(r'^\s*[",]|;|,\s*$|\t[+-]?[0-9]+,[0-9]|[,\t]"')
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?")


def plain(line: str) -> str:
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


def heading(line: str) -> dict[str, range]:
    """The columns that a row such as `element,x,y,z` names. Empty for any other row."""
    names = re.sub(r"[(\[][^)\]]{0,20}[)\]]", "", line[:1000].lower()).replace(",", " ").split()
    if " x y z " not in f" {' '.join(names)} " or any(re.search("[=.:]", x) for x in names):
        return {}
    columns = {name: range(i, i + 1) for i, name in enumerate(names)}
    x = names.index("x")
    species = [columns[n] for n in names if re.fullmatch(r"(element|symbol|species)s?", n)]
    beside = range(x - 1, x) if x else range(3, 4)
    return columns | {"species": species[0] if species else beside, "pos": range(x, x + 3)}
