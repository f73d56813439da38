"""Gaussian input. ASE's reader of it takes no freeze flags, units or separate variables."""

import functools
import re

from nnvmc.errors import InputError
from nnvmc.systems.formats import statements, zmatrix
from nnvmc.systems.formats.geometry import NUMBER, Geometry, Parser, number

# The whole molecule's charge and multiplicity come before those of any fragments.
_PAIRS = re.compile(r"([+-]?[0-9]+)[ ,]+([+-]?[0-9]+)(?:[ ,]+[+-]?[0-9]+)*")
_VARIABLE = re.compile(rf"([a-z]\w*)[ =,]+({NUMBER.pattern})(?:[ ,].*)?", re.IGNORECASE)
_BEFORE_VARIABLES = re.compile(r"(?:variables|constants):?", re.IGNORECASE)


def frames(text: str, source: str) -> list[Parser]:
    """One for each job that has atoms of its own."""
    found: list[Parser] = []
    for job in re.split(r"(?im)^[ \t]*--link1--.*", text):
        lines = (x.partition("!")[0] for x in job.split("\n") if not x.lstrip().startswith("!"))
        blocks = "\n".join(" ".join(x.split()) for x in lines).strip().split("\n\n")
        sections = [block.strip().split("\n") for block in blocks if block.strip()]
        for i, section in enumerate(sections[:3]):
            if section[1:] and _PAIRS.fullmatch(section[0]):
                route = " ".join(x for x in sections[0] if x[0] != "%") if i else ""
                found.append(functools.partial(_job, source, route.lower(), sections[i : i + 3]))
                break
    if not found:
        raise InputError(
            f"{source} is Gaussian input without atoms. After the route and the title, give the "
            "charge and multiplicity and then the atoms; a checkpoint file is not read."
        )
    return found


def _job(source: str, route: str, sections: list[list[str]]) -> Geometry:
    header, *lines = sections[0]
    end = next((i for i, x in enumerate(lines) if _BEFORE_VARIABLES.fullmatch(x)), len(lines))
    later = lines[end:] + [line for section in sections[1:] for line in section]
    defined = filter(None, map(_VARIABLE.fullmatch, reversed(later)))
    variables = {x[1].lower(): number(x[2]) for x in defined}
    rows = [_row(line, "oniom" in route) for line in lines[:end]]
    atoms = [row for row in rows if row[0].lower() != "tv"]

    option = re.search(r"\bunits? ?(?:=? ?\(([^)]*)\)|= ?(\w+))", route)
    units = (option[1] or option[2] or "") if option else ""
    unit = "bohr" if re.search(r"\b(au|bohr)", units) else "angstrom" if "ang" in units else None
    symbols, coords = zmatrix.place(
        source, atoms, variables, "radians" if "rad" in units else "degrees"
    )
    stated = statements.pair(f"the line {header[:40]!r}", *header.replace(",", " ").split()[:2])
    usual_unit = "angstrom" if route else None  # a molecule's section alone may be anyone's
    return Geometry(symbols, coords, stated, unit, usual_unit, periodic=len(atoms) < len(rows))


def _row(line: str, has_layers: bool) -> list[str]:
    if re.search(r"\(.{0,80}znuc", line, re.IGNORECASE):
        raise ValueError("an atom has a nuclear charge of its own")
    line = re.sub(r"\([^()]*\)", "", line)  # fragments and isotopes
    if has_layers:
        line = re.sub(r"(?<=[0-9.]) [HML]( .*)?$", "", line)
    label, *cells = re.split(r"[ ,]+", line.strip(" ,"))
    if len(cells) == 4 and re.fullmatch(r"0|-[0-9]+", cells[0]):
        return [label, *cells[1:]]  # without the freeze flag
    return [label, *(cells[:6] if cells[6:] == ["0"] else cells)]
