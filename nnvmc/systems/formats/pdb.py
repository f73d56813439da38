"""PDB files."""

import functools
import re

from nnvmc.errors import warn
from nnvmc.systems.elements import read_element
from nnvmc.systems.formats import hydrogens
from nnvmc.systems.formats.atom_names import element_of_name
from nnvmc.systems.formats.geometry import Geometry, Parser, check_atom_count


def frames(text: str, source: str) -> list[Parser]:
    """One for each model."""
    cell = re.search(r"(?m)^CRYST1(.{9})", text)
    is_periodic = bool(cell and float(cell[1]) > 1)  # the edge is 1 or 0 where there is no crystal
    models = (
        re.findall(r"(?m)^(?:ATOM|HETATM).*", x) for x in re.split(r"(?m)^(?:END|MODEL)", text)
    )
    return [functools.partial(_model, source, lines, is_periodic) for lines in models if lines]


def _model(source: str, lines: list[str], is_periodic: bool) -> Geometry:
    from ase.io.proteindatabank import read_atom_line

    check_atom_count(source, len(lines))
    lines = _first_locations(source, [line.ljust(80) for line in lines])
    # By the standard, a symbol of one letter starts in the name's second column.
    is_aligned = any(line[12] == " " for line in lines)
    symbols, coords = [], []
    for line in lines:
        symbol, name, _, residue, position, *_ = read_atom_line("HETATM" + line[6:])
        if symbol.isalpha():
            symbols.append(read_element("H" if symbol == "D" else symbol))
        else:
            is_two = line[12].isalpha() and not (name[0] == "H" and len(name) == 4)
            hint = True if name == residue else is_two if is_aligned else None
            symbols.append(element_of_name(name, hint))
        coords.append(position.tolist())
    geometry = Geometry(symbols, coords, usual_unit="angstrom", periodic=is_periodic)
    return hydrogens.by_length(geometry, [_formal_charge(line[78:80]) for line in lines])


def _first_locations(source: str, lines: list[str]) -> list[str]:
    first: dict[str, str] = {}  # by residue
    kept = [x for x in lines if x[16] == " " or first.setdefault(x[21:27], x[16]) == x[16]]
    if len(kept) < len(lines):
        warn(f"{source} has alternate locations, and the first of each residue is used.")
    return kept


def _formal_charge(text: str) -> int:
    """From `1-`, which some programs write as `-1` or `-`."""
    size = text.strip("+- ")
    if "+" not in text and "-" not in text:
        return 0  # old files number their lines here
    return int(size or 1) * (-1 if "-" in text else 1)
