"""Geometries as text: xyz files and inline atoms.

Files in use go well beyond the plain format: labels, D exponents, a column of nuclear charges, and
a charge in free text.
"""

import dataclasses
import re
from collections.abc import Sequence

from nnvmc.errors import InputError
from nnvmc.systems.elements import SYMBOLS, atomic_number, read_element
from nnvmc.systems.formats import comment_line
from nnvmc.systems.formats.geometry import Geometry, check_atom_count

_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eEdD][+-]?[0-9]+)?")
_COUNT = re.compile(r"\s*([0-9]{1,9})[\s,]*")
_ATOM = re.compile(rf"\s*([A-Za-z]{{1,2}})[0-9]*(\s+{_NUMBER.pattern}){{3,4}}\s*")
_MAX_LINES = 1_000_000
_MAX_LINE_LENGTH = 100_000


def parse_inline(text: str) -> Geometry:
    """Read `Li 0 0 0; H 0 0 1.595`. Atoms are separated by semicolons or line breaks."""
    entries = [entry for entry in re.split(r"[;\n]", text) if entry.strip()]
    rows = [(f"system.molecule, atom {i + 1}", entry) for i, entry in enumerate(entries)]
    return Geometry(*_read_atoms("system.molecule", rows, first_column=None))


@dataclasses.dataclass(frozen=True)
class Frame:
    """One geometry of a file, not yet parsed."""

    source: str
    lines: list[str]  # of the whole file
    comment: str
    rows: Sequence[int]  # the lines that hold its atoms

    def parse(self) -> Geometry:
        check_atom_count(self.source, len(self.rows))
        comment = " ".join(self.comment[:_MAX_LINE_LENGTH].replace("\N{MINUS SIGN}", "-").split())
        column = comment_line.position_column(self.source, comment)
        rows = [(f"{self.source}, line {i + 1}", self.lines[i]) for i in self.rows]
        symbols, coords = _read_atoms(self.source, rows, column)
        return Geometry(
            symbols,
            coords,
            comment_line.unit(comment),
            *comment_line.charge_and_spin(comment),
            comment_line.spin_hint(comment),
            comment_line.is_periodic(comment),
        )


def split_frames(text: str, source: str) -> list[Frame]:
    """A frame is an atom count, a comment and the atoms. A lone frame may lack the first two."""
    lines = re.split(r"\r\n?|\n", text, maxsplit=_MAX_LINES)
    if len(lines) > _MAX_LINES:
        raise InputError(
            f"{source} has over {_MAX_LINES:,} lines. Save the one geometry to its own file."
        )
    filled = [i for i, line in enumerate(lines) if line.strip()]
    if not filled or not _COUNT.fullmatch(lines[filled[0]]):
        rows = _without_remarks(lines, filled)
        # The input of Gaussian and Psi4 starts with the charge and the multiplicity.
        is_titled = bool(rows) and comment_line.BARE_NUMBERS.fullmatch(lines[rows[0]].strip())
        return [Frame(source, lines, lines[rows.pop(0)] if is_titled else "", rows)]

    frames, at = [], 0
    while at < len(filled):
        header = filled[at]
        count = int(lines[header].strip().rstrip(", \t"))
        comment = "".join(lines[header + 1 : header + 2])
        if _is_atom(comment):
            comment = ""  # the comment line is missing
        first = end = at + 1 + bool(comment.strip())
        while end < len(filled) and not _COUNT.fullmatch(lines[filled[end]]):
            end += 1
        rows = _without_remarks(lines, filled[first:end])
        if len(rows) != count:
            raise InputError(
                f"{source}, line {header + 1} announces {count} atoms, but {len(rows)} lines "
                "of atoms follow. A frame is a count, one comment line, and one line for each atom."
            )
        frames.append(Frame(source, lines, comment, rows))
        at = end
    return frames


def _is_atom(line: str) -> bool:
    """Not for an atomic number: a comment may well be four numbers."""
    found = _ATOM.fullmatch(line)
    return bool(found and found[1].capitalize() in SYMBOLS)


def _without_remarks(lines: list[str], rows: list[int]) -> list[int]:
    return [i for i in rows if not lines[i].lstrip().startswith("#")]


def _read_atoms(
    source: str, rows: list[tuple[str, str]], first_column: int | None
) -> tuple[list[str], list[list[float]]]:
    check_atom_count(source, len(rows))
    table = [_read_row(where, line) for where, line in rows]
    if first_column is None:
        # GAMESS puts the nuclear charge before the coordinates; other programs append columns.
        has_charges = all(len(x) >= 4 and x[0] == atomic_number(symbol) for symbol, x in table)
        first_column = 2 if has_charges else 1

    coords = []
    for (where, line), (_, numbers) in zip(rows, table, strict=True):
        point = [x for x in numbers[first_column - 1 : first_column + 2] if x is not None]
        if len(point) != 3:
            raise InputError(
                f"{where}: {line.strip()[:80]!r} does not hold three finite coordinates. Write an "
                "element and three numbers with decimal points, as in 'H 0 0 0.74'."
            )
        if len(numbers) != len(table[0][1]):
            raise InputError(
                f"{where} has {len(numbers) + 1} columns, but the first atom has "
                f"{len(table[0][1]) + 1}. Give every atom the same columns."
            )
        coords.append(point)
    return [symbol for symbol, _ in table], coords


def _read_row(where: str, line: str) -> tuple[str, list[float | None]]:
    """An atom's symbol and its further columns, with None for any that is not a number."""
    if len(line) > _MAX_LINE_LENGTH:
        raise InputError(f"{where} has over {_MAX_LINE_LENGTH:,} characters. Give one atom a line.")
    line = " ".join(line.replace("\N{MINUS SIGN}", "-").partition("#")[0].split())
    # A comma between digits separates columns only on a line without spaces: it may be a decimal.
    label, *columns = re.split(r"\s*,\s+|\s+" if re.search(r"\s", line) else ",", line)
    try:
        symbol = read_element(label)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if len(columns) > 3 and not re.search(r"[\s.]", line):
        columns = []  # H,0,0,0,74 could be either
    numbers = [float(re.sub("[dD]", "e", x)) if _NUMBER.fullmatch(x) else None for x in columns]
    return symbol, numbers
