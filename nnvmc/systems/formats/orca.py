"""ORCA input. ASE's reader of it takes `*xyz` alone, without a blank."""

import dataclasses
import functools
import re
from pathlib import Path

from nnvmc.errors import InputError
from nnvmc.systems.formats import statements, xyz, zmatrix
from nnvmc.systems.formats.geometry import Geometry, Parser, Statements
from nnvmc.systems.formats.text import read_text

_STARRED = re.compile(r"^\* ?([a-z]+) (\S+) (\S+)(.*)\n?((?s:[^*]*)\*)?", re.I | re.M)
_BLOCK = re.compile(r"^%coords\b(.{0,1000}?)\bcoords\n(.*?)(?:^end\b|\Z)", re.I | re.M | re.S)
_OPTIONS = re.compile(r"\b(?:new[a-z]*|m ?=).*|\$", re.IGNORECASE)  # basis, mass and freeze mark


def frames(text: str, source: str) -> list[Parser]:
    """One for each job, or for each frame of its xyz file."""
    found: list[Parser] = []
    lines = (" ".join(re.sub(r"#[^#]*#?", " ", line).split()) for line in text.split("\n"))
    for job in re.split(r"(?im)^\$new_job", "\n".join(lines)):
        unit = "bohr" if re.search(r"(?im)^!.*\bbohrs\b|\bunits bohrs\b", job) else None
        if block := _BLOCK.match(job, max(job.lower().find("%coords"), 0)):
            keys = dict(re.findall(r"(ctyp|charge|mult)[ =]+([^\s;]+)", block[1].lower()))
            kind, atoms = keys.get("ctyp", "xyz"), block[2]
            stated = statements.joined(statements.named(*x, "%coords") for x in keys.items())
        elif starred := _STARRED.search(job):
            kind, atoms = starred[1].lower(), starred[4 if "file" in starred[1].lower() else 5]
            stated = statements.pair(repr(starred[0].split("\n")[0][:60]), starred[2], starred[3])
        else:
            raise ValueError("a job has no line such as '* xyz 0 1'")
        if flip := re.search(r"(?i)\b(?:flipspin|brokensym)\b", job):  # ends in another spin
            stated += statements.spin(repr(flip[0]))
        if kind != "xyzfile":
            found.append(functools.partial(_job, source, kind, atoms, stated, unit))
        elif name := atoms.strip('*" '):  # without one, the job takes over the last geometry
            path = Path(source).parent / name
            parsers = xyz.frames(read_text(path), str(path))
            found += [functools.partial(_from_file, x, stated, unit) for x in parsers]
    return found


def _from_file(parse: Parser, stated: Statements, unit: str | None) -> Geometry:
    """ORCA does not read the comment line, so its input alone states the charge and spin."""
    geometry = parse()
    return dataclasses.replace(geometry, stated=stated, unit=unit or geometry.unit)


def _job(
    source: str, kind: str, atoms: str | None, stated: Statements, unit: str | None
) -> Geometry:
    if kind not in ("xyz", "cart", "cartesian", "int", "internal", "gzmt"):
        raise InputError(f"{source} gives its atoms as {kind[:20]}. Use xyz, xyzfile, int or gzmt.")
    if atoms is None:
        raise ValueError("no * closes the atoms")
    rows: list[list[str]] = []
    for line in atoms.removesuffix("*").split("\n"):
        if re.search(r"(?i)^q\b|>|\bz ?=", line):
            raise ValueError(f"{line[:40]!r} is a point charge, not an atom")
        line = re.sub(r"\([0-9]+\)", "", _OPTIONS.sub("", line))  # (1) is a fragment
        if not (row := re.sub(" ?:", ": ", line).replace(",", " ").split()):
            continue
        if kind.startswith("int") and len(row) == 7:  # three atoms, then three values
            row = [row[0], *(row[j] for i in range(min(len(rows), 3)) for j in (1 + i, 4 + i))]
        rows.append(row)
    return Geometry(*zmatrix.place(source, rows, {}), stated, unit, "angstrom")
