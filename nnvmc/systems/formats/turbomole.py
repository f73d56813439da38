"""Turbomole's `coord` and `control`, which xtb and CREST use too."""

import functools
import io
import re
from pathlib import Path

from nnvmc.errors import InputError
from nnvmc.systems.elements import atomic_number, read_element
from nnvmc.systems.formats import statements
from nnvmc.systems.formats.geometry import Geometry, Parser, Statements, check_atom_count, point
from nnvmc.systems.formats.text import read_text

Groups = dict[str, str]  # what follows each $name
_DEGENERACY = {"a": 1, "b": 1, "e": 2, "t": 3, "g": 4, "h": 5}
_SHELLS = re.compile(r"^ *([abetgh])\S* +([0-9, -]{1,200})\( *([0-9]) *\)", re.MULTILINE)


def frames(text: str, source: str) -> list[Parser]:
    path, groups = Path(source), _groups(text)
    control = path.with_name("control")
    if name := _coord_file(groups):
        groups = groups | _groups(read_text(path.parent / name))
    elif path.name != "control" and control.is_file():
        beside = _groups(read_text(control))
        if _coord_file(beside) == path.name:
            own = groups.get("eht", "")
            groups = beside | groups | {"eht": f"{own} {beside.get('eht', '')}"}
    return [functools.partial(_geometry, source, groups)]


def _groups(text: str) -> Groups:
    parts = re.split(r"(?m)^[ \t]*\$(\w+)", re.sub(r"#.*", "", text))
    names = [name.lower() for name in parts[1::2]]
    if names.count("coord") > 1:
        raise ValueError("it has several $coord groups")
    return dict(zip(names, parts[2::2], strict=True))


def _coord_file(groups: Groups) -> str | None:
    found = re.match(r".*?file ?= ?(\S+)", groups.get("coord", ""))
    return found[1] if found else None


def _geometry(source: str, groups: Groups) -> Geometry:
    from ase.io.turbomole import read_turbomole
    from ase.units import Bohr

    options, *lines = groups["coord"].lower().split("\n")
    if "frac" in options:
        raise InputError(f"{source} has fractional coordinates. Give Cartesian ones.")
    rows = [row for row in map(str.split, lines) if row and row[3:4] != ["q"]]  # q is a dummy
    check_atom_count(source, len(rows))
    # ASE takes no blank lines, labels or D exponents.
    clean = [" ".join([*map(repr, point(row[:3])), read_element(row[3])]) for row in rows]
    atoms = read_turbomole(io.StringIO("\n".join(["$coord", *clean])))
    symbols = atoms.get_chemical_symbols()
    return Geometry(
        symbols,
        (atoms.positions / Bohr).tolist(),
        _keywords(groups) + _occupations(groups, sum(map(atomic_number, symbols))),
        "angstrom" if "ang" in options else "bohr" if "bohr" in options else None,
        "bohr",
        periodic=groups.get("periodic", "0").split()[:1] != ["0"],
    )


def _keywords(groups: Groups) -> Statements:
    entries = re.findall(r"\b(\w+) *= *(\S*)", groups.get("eht", ""))
    entries += re.findall(r"\b(chrg|uhf) +(\S+)", groups.get("set", ""))
    parts = [statements.named(key, value, "$eht") for key, value in entries]
    for name, kind in (("chrg", "charge"), ("charge", "charge"), ("spin", "unpaired")):
        if name in groups:  # Turbomole writes "$charge from ridft", and the number below it
            value = "".join(re.sub(r"from \w+", "", groups[name]).split()[:1])
            parts.append(statements.of_kind(kind, value, repr(f"${name} {value}"[:60])))
    return statements.joined(parts)


def _occupations(groups: Groups, protons: int) -> Statements:
    words = "the occupied shells in control"
    closed, up, down = (_electrons(groups.get(x, "")) for x in ("closed", "alpha", "beta"))
    if "open" in groups:
        is_charge_known = "charge" in groups
        return statements.spin(words) + (
            Statements() if is_charge_known else statements.charge(words)
        )
    if not closed + up + down:
        return Statements()
    stated = statements.spin(words, abs(up - down))
    if "ecp" not in groups:
        return stated + statements.charge(words, protons - closed - up - down)
    return stated if "charge" in groups else stated + statements.charge(words)


def _electrons(group: str) -> int:
    total = 0
    for irrep, spans, occupation in _SHELLS.findall(group):
        for first, last in re.findall(r"([0-9]+)(?:-([0-9]+))?", spans):
            total += (int(last or first) - int(first) + 1) * _DEGENERACY[irrep] * int(occupation)
    return total
