"""Molden files: the atoms, and the charge and spin that the occupations add up to.

The readers of PySCF and IOData need a sound basis, which is no concern here.
"""

import functools
import re

from nnvmc.systems.elements import atomic_number, read_element
from nnvmc.systems.formats import statements
from nnvmc.systems.formats.geometry import (
    Geometry,
    Parser,
    Statements,
    check_atom_count,
    number,
    point,
)

_WORDS = "the sum of the orbitals' occupations"
_HIGHEST_CHARGE = 4


def frames(text: str, source: str) -> list[Parser]:
    return [functools.partial(_geometry, source, text)]


def _geometry(source: str, text: str) -> Geometry:
    parts = re.split(r"(?m)^[ \t]*\[([\w -]+)\]", text.lower())
    names, bodies = parts[1::2], parts[2::2]
    if names.count("atoms") != 1:
        raise ValueError("it needs one section [Atoms]")
    sections = dict(zip(names, bodies, strict=True))
    if names.count("mo") > 1:  # one for each spin
        sections["mo"] = "".join(x for name, x in zip(names, bodies, strict=True) if name == "mo")
    options, *lines = sections["atoms"].split("\n")
    # A ghost atom has no nuclear charge.
    rows = [row for row in map(str.split, lines) if row and number(row[2]) and row[0] != "x"]
    check_atom_count(source, len(rows))
    symbols = [read_element(row[0]) for row in rows]
    charges = _nuclear_charges(sections, rows, symbols)
    return Geometry(
        symbols,
        [point(row[3:]) for row in rows],
        _occupations(sections.get("mo", ""), symbols, charges),
        "angstrom" if "ang" in options else "bohr" if re.search("a.?u|bohr", options) else None,
        periodic="cell" in sections,
    )


def _nuclear_charges(
    sections: dict[str, str], rows: list[list[str]], symbols: list[str]
) -> list[int]:
    """Less the cores of pseudopotentials, which each program notes in its own way."""
    cores = dict(re.findall(r"\b(\w+) *: *([0-9]+)", sections.get("core", "")))
    valence = dict(re.findall(r"\b([0-9]+) +([0-9]+) *\n", sections.get("pseudo", "") + "\n"))
    valence |= dict(re.findall(r"\b([a-z]+) +([0-9]+)", sections.get("nval", "")))
    charges = []
    for (_, index, listed, *_), symbol in zip(rows, symbols, strict=True):
        core = cores.get(index, cores.get(symbol.lower()))
        own = valence.get(index, valence.get(symbol.lower(), listed))
        charges.append(atomic_number(symbol) - int(core) if core else round(number(own)))
    return charges


def _occupations(text: str, symbols: list[str], charges: list[int]) -> Statements:
    def listed(key: str) -> list[str]:
        return re.findall(rf"\b{key} *= *(\S+)", text)

    occupations = [number(x) for x in listed("occup")]
    if not any(occupations):
        return Statements()
    spins = listed("spin") or ["alpha"] * len(occupations)
    down = sum(n for n, spin in zip(occupations, spins, strict=True) if spin == "beta")
    total = sum(occupations)
    net = sum(charges) - round(total)
    # Some programs write one spin of a closed shell, and some leave out the cores unannounced.
    is_halved = "beta" not in spins and max(occupations) <= 1 < total and net > 0
    full = [z for z, x in zip(charges, symbols, strict=True) if z == atomic_number(x) > 2]
    lowest = min(map(number, listed("ene")), default=0)
    lacks_cores = (
        bool(full) and net >= max(2 * len(full) - 2, 1) and lowest > -0.15 * max(full) ** 2
    )
    if is_halved or abs(total - round(total)) > 0.05:
        return statements.charge(f"{_WORDS}, {total:.4g},")
    stated = statements.charge(_WORDS, net)
    if lacks_cores or abs(net) > _HIGHEST_CHARGE:
        stated = statements.charge(f"{_WORDS}, {total:.4g}, which may leave out the cores,")

    if "beta" in spins:
        return stated + statements.of_kind("unpaired", f"{total - 2 * down:.1f}", _WORDS)
    single = [n for n in occupations if 0.5 < n < 1.5]
    # Natural orbitals near 1 may belong to a singlet as well.
    is_clear = len(single) < 2 or all(abs(n - round(n)) < 1e-4 for n in occupations)
    return stated + statements.spin(_WORDS, *[len(single)] * is_clear)
