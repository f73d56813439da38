"""Geometries as text: xyz files and inline atoms."""

import dataclasses
import json
import re
from pathlib import Path

from nnvmc.errors import InputError
from nnvmc.systems.elements import atomic_number, read_element

MAX_FILE_BYTES = 2**20
MAX_ATOMS = 1000

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eEdD][+-]?[0-9]+)?")


@dataclasses.dataclass(frozen=True)
class Geometry:
    """What a text says. A field that it does not state is None."""

    symbols: list[str]
    coords: list[list[float]]
    unit: str | None = None
    charge: int | None = None
    spin: int | None = None


def parse_inline(text: str) -> Geometry:
    """Read `Li 0 0 0; H 0 0 1.595`. Atoms are separated by semicolons or line breaks."""
    entries = [entry for entry in re.split(r"[;\n]", text) if entry.strip()]
    rows = [(f"system.molecule, atom {i + 1}", entry) for i, entry in enumerate(entries)]
    return Geometry(*_read_atoms("system.molecule", rows, first_column=None))


def read_xyz(path: Path) -> Geometry:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than 1 MiB. Save the one geometry to its own file.")
        # The JSON module's sniffer tells UTF-8, -16 and -32 apart, with or without a mark.
        text = raw.decode(json.detect_encoding(raw), errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check system.molecule.") from None
    return parse_xyz(text, str(path))


def parse_xyz(text: str, source: str) -> Geometry:
    """Read one frame: an atom count, a comment and the atoms, or the atoms alone."""
    lines = [(f"{source}, line {i + 1}", x) for i, x in enumerate(re.split(r"\r\n?|\n", text))]
    while lines and not lines[0][1].strip():
        del lines[0]
    count, comment = None, ""
    if len(lines) > 1 and _is_count(lines[0][1]):
        count, comment, lines = int(lines[0][1]), lines[1][1], lines[2:]
    rows = [row for row in lines if row[1].strip()]

    if count is not None and len(rows) > count and _is_count(rows[count][1]):
        raise InputError(f"{source} holds several frames. Save the one to run to its own file.")
    if count is not None and len(rows) != count:
        raise InputError(
            f"{source} announces {count} atoms but has {len(rows)} lines after the comment line. "
            "An xyz file is a count, one comment line, then one line for each atom."
        )
    if _is_periodic(comment):
        raise InputError(
            f"{source} declares a periodic cell, and nnvmc treats isolated molecules only. To run "
            'these atoms in isolation, set pbc="F F F" on the comment line.'
        )
    symbols, coords = _read_atoms(source, rows, _position_column(source, comment))
    unit = re.search(r"\bunits?\s*[=:]\s*\"?(bohr|angstrom)", comment, re.IGNORECASE)
    return Geometry(symbols, coords, unit[1].lower() if unit else None, *_charge_and_spin(comment))


def _is_count(line: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,9}", line.strip()))


def _is_periodic(comment: str) -> bool:
    if pbc := re.search(r'\bpbc\s*=\s*"([^"]*)"', comment, re.IGNORECASE):
        return "t" in pbc[1].lower()
    return bool(re.search(r"\blattice\s*=", comment, re.IGNORECASE))


def _position_column(source: str, comment: str) -> int | None:
    """Where an extended xyz file says that x stands."""
    properties = re.search(r'\bproperties\s*=\s*"?(\S+)', comment, re.IGNORECASE)
    if not properties:
        return None
    column = 0
    for name, width in re.findall(r"(\w+):[SRIL]:([0-9]{1,3})", properties[1]):
        if name == "pos":
            return column
        column += int(width)
    raise InputError(f"{source} lists Properties without pos. Add pos:R:3 to its comment line.")


def _charge_and_spin(comment: str) -> tuple[int | None, int | None]:
    """From `charge=1 multiplicity=2`, or a comment that is those two numbers alone."""

    def stated(name: str) -> int | None:
        pattern = rf"\b(?:{name})\s*[=:]?\s*\"?([+-]?[0-9]{{1,3}})(?:\.0*)?(?![0-9.+-]*[0-9+-])"
        found = re.search(pattern, comment, re.IGNORECASE)
        return int(found[1]) if found else None

    if bare := re.fullmatch(r"\s*([+-]?[0-9])[\s,]+([1-9])\s*", comment):
        return int(bare[1]), int(bare[2]) - 1
    multiplicity = stated("(?:spin_)?multiplicity|mult")
    return stated("(?:total_)?charge"), None if multiplicity is None else multiplicity - 1


def _read_atoms(
    source: str, rows: list[tuple[str, str]], first_column: int | None
) -> tuple[list[str], list[list[float]]]:
    if not 1 <= len(rows) <= MAX_ATOMS:
        raise InputError(f"{source} holds {len(rows)} atoms. Give between 1 and {MAX_ATOMS}.")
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
    line = line.replace("\N{MINUS SIGN}", "-").partition("#")[0].strip()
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
