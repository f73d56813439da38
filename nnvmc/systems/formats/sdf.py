"""SDF and mol files, V2000 and V3000."""

import functools
import re
from typing import NamedTuple

import numpy as np

from nnvmc.errors import InputError
from nnvmc.systems.elements import read_element
from nnvmc.systems.formats import comment_line, hydrogens, statements
from nnvmc.systems.formats.geometry import Geometry, Parser, Statements, check_atom_count, point

_ORDERS = {2: 2, 3: 3, 4: 1.5}  # 4 is aromatic
_UNBONDED = {0: 0, 1: 2, 2: 1, 3: 2}  # electrons, by RAD: none, singlet, doublet and triplet
_ISOTOPES = {"D": "H", "T": "H"}


class _Table(NamedTuple):
    symbols: list[str]
    coords: list[list[float]]
    bonds: list[tuple[int, int, int]]  # two atoms, from 1, and the bond's type
    marks: dict[str, list[int]]  # CHG, RAD and VAL of each atom


def frames(text: str, source: str) -> list[Parser]:
    records = re.split(r"(?m)^\$\$\$\$.*\n?", text)
    return [functools.partial(_record, source, x) for x in records if x.strip()]


def _record(source: str, text: str) -> Geometry:
    lines = text.split("\n")
    # Editors drop or add blank lines in the header.
    at = next((i for i, x in enumerate(lines[:8]) if re.search(r"[Vv][23]000\s*$", x)), 3)
    header = ["", "", "", *lines[:at]][-3:]
    table = (_v3000 if "V3000" in lines[at].upper() else _v2000)(source, lines[at:])
    orders = np.zeros(len(table.symbols))
    for i, j, kind in table.bonds:
        orders[[i - 1, j - 1]] += _ORDERS.get(kind, 1)
    _check_not_drawn(source, table, header[1])
    if not any(kind in _ORDERS for *_, kind in table.bonds):  # some programs write no orders
        orders = np.maximum(orders, hydrogens.orders_by_length(table.symbols, table.coords))
    charges, radicals, own = (table.marks[name] for name in ("CHG", "RAD", "VAL"))
    orders += [_UNBONDED[x] for x in radicals]
    # An atom may declare a valence of its own, with -1 or 15 for none.
    orders[np.isin(own, (-1, 15)) | (np.greater(own, 0) & (own <= orders))] = np.inf

    stated = _data_items(text) + comment_line.keyed(f"{header[0]} ; {header[2]}")[0]
    if any(charges):
        stated += statements.charge("the sum of the formal charges", sum(charges))
    # The format does not say how several centres couple, and has no quartet for an atom.
    if np.count_nonzero(radicals) == 1 < len(radicals):
        stated += statements.spin("the radical mark", sum(radicals) - 1)
    valences = hydrogens.valences(table.symbols, orders.tolist(), charges)
    return Geometry(table.symbols, table.coords, stated, usual_unit="angstrom", valences=valences)


def _v2000(source: str, lines: list[str]) -> _Table:
    n_atoms, n_bonds = int(lines[0][:3]), int(lines[0][3:6])
    check_atom_count(source, n_atoms)
    rows, rest = [x.split() for x in lines[1 : 1 + n_atoms]], lines[1 + n_atoms :]
    if not any(x.split()[:2] == ["M", "END"] for x in rest[n_bonds:]):
        raise ValueError("'M  END' does not follow the atoms and bonds that it announces")
    symbols = [_element(row[3]) for row in rows]
    coords = [[float(x) for x in row[:3]] for row in rows]
    fields = [[*map(int, row[4:10]), *[0] * 6] for row in rows]
    marks = {
        "CHG": [4 - x[1] if x[1] else 0 for x in fields],
        "RAD": [2 * (x[1] == 4) for x in fields],
        "VAL": [x[5] for x in fields],
    }
    if listed := [x.split() for x in rest if re.match(r"M +(CHG|RAD)", x)]:
        marks |= {"CHG": [0] * n_atoms, "RAD": [0] * n_atoms}  # these supersede the atom block
    for _, name, _, *pairs in listed:
        for atom, value in zip(pairs[::2], pairs[1::2], strict=True):
            marks[name][int(atom) - 1] = int(value)
    bonds = [(int(x[:3]), int(x[3:6]), int(x[6:9])) for x in rest[:n_bonds]]
    return _Table(symbols, coords, bonds, marks)


def _v3000(source: str, lines: list[str]) -> _Table:
    text = "\n".join(x[7:].rstrip() for x in lines if x.startswith("M  V30 ")).replace("-\n", "")

    def block(name: str) -> list[list[str]]:
        body = text.partition(f"BEGIN {name}\n")[2].partition(f"END {name}")[0]
        return [line.split() for line in body.splitlines()]

    rows = block("ATOM")
    check_atom_count(source, len(rows))
    if "END CTAB" not in text:
        raise ValueError("it ends before END CTAB")
    index = {row[0]: i for i, row in enumerate(rows, 1)}
    options = [dict(x.split("=", 1) for x in row[5:] if "=" in x) for row in rows]
    return _Table(
        [_element(row[1]) for row in rows],
        [point(row[2:5]) for row in rows],
        [(index[x[2]], index[x[3]], int(x[1])) for x in block("BOND")],
        {name: [int(x.get(name, 0)) for x in options] for name in ("CHG", "RAD", "VAL")},
    )


def _element(label: str) -> str:
    return read_element(_ISOTOPES.get(label, label))


def _data_items(text: str) -> Statements:
    items = re.findall(r"(?m)^>[^<\n]*<(?:PUBCHEM_)?([^>\n]*)>.*\n(.*)", text)
    return statements.joined(statements.named(key, value, "the data") for key, value in items[:999])


def _check_not_drawn(source: str, table: _Table, program_line: str) -> None:
    points = np.array(table.coords)
    if len(points) == 1 or points[:, 2].any() or ("3D" in program_line and points.any()):
        return
    # A drawing has bonds of one length, whatever their elements.
    lengths = [np.linalg.norm(points[i - 1] - points[j - 1]) for i, j, _ in table.bonds]
    kinds = {frozenset((table.symbols[i - 1], table.symbols[j - 1])) for i, j, _ in table.bonds}
    if "2D" in program_line or not points.any() or (len(kinds) > 1 and np.ptp(lengths) < 0.01):
        raise InputError(
            f"{source} is a 2D drawing, not a geometry. Give it 3D coordinates and hydrogens, as "
            "`obabel --gen3d` does."
        )
