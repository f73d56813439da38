"""From the `system` section of a config to its molecules."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from nnvmc.errors import InputError, suggestion
from nnvmc.systems import bond_lengths, pseudopotentials
from nnvmc.systems.builtin import builtins, display_name, recognise
from nnvmc.systems.elements import SYMBOLS
from nnvmc.systems.formats import cells, files, hydrogens, sources, statements
from nnvmc.systems.formats.geometry import Geometry, Parser
from nnvmc.systems.formats.sidecars import with_sidecars
from nnvmc.systems.formats.xyz import parse_inline
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.units import ANGSTROM_PER_BOHR
from nnvmc.types import Bound, Count, Positive

MAX_MOLECULES = 1000

_FOR_SEVERAL = (
    "For several, run `nnvmc scan`, or `nnvmc train` with ansatz.name=orbformer and without "
    "ansatz.single_molecule."
)


class Reading(NamedTuple):
    label: str  # its source, as the user knows it
    molecule: Molecule
    unit: str
    is_unit_stated: bool  # by the source or by `system.unit`
    is_known: bool  # to be in the right unit
    is_spin_stated: bool  # if not, the molecule's spin is provisional


@dataclasses.dataclass(frozen=True)
class SystemSettings:
    molecule: str = ""
    unit: Literal["angstrom", "bohr"] | None = None
    charge: int | None = None
    spin: int | None = None
    frame: Count | None = None
    ignore_cell: bool = False
    cell: str | None = None
    supercell: str | None = None
    twist: str | None = None
    electrons: Count | None = None
    rs: Positive | None = None  # bohr
    ecp: str | None = None
    ecp_elements: str | None = None
    states: Annotated[int, Bound("between 1 and 16", lambda x: 1 <= x <= 16)] = 1

    @property
    def length_unit(self) -> str:
        return self.unit or "angstrom"

    def read(self) -> Molecule:
        return self.read_one().molecule

    def read_one(self) -> Reading:
        """The one molecule. A charge or spin set here overrides what its source says."""
        source, *others = self._sources()
        if others:
            raise InputError(
                f"system.molecule names {1 + len(others)} molecules or files, and this run takes "
                f"one. {_FOR_SEVERAL}"
            )
        frames = _frames(source.molecule)
        if len(frames) > 1 and source.frame is None:
            raise InputError(
                f"{source.molecule} holds {len(frames)} frames, and this run takes one. Choose "
                f"it with system.frame, from 1 to {len(frames)}. {_FOR_SEVERAL}"
            )
        return _checked(list(source._readings(frames)))[0]

    def read_all(self) -> list[Reading]:
        """Every molecule of a list, a folder or a file, in order."""
        readings: list[Reading] = []
        for source in self._sources():
            frames = _frames(source.molecule)
            count = 1 if source.frame else len(frames)
            check_molecule_count("system.molecule", len(readings) + count)
            readings += source._readings(frames)
        return _checked(readings)

    def _sources(self) -> list["SystemSettings"]:
        entries = sources.entries(self.molecule.strip())
        for entry in entries:
            _check_entry(entry)
        return [dataclasses.replace(self, **entry) for entry in entries]

    def _readings(self, frames: list[Parser]) -> Iterator[Reading]:
        """Of the chosen frame, or else of each."""
        if self.frame is not None and self.frame > len(frames):
            raise InputError(
                f"system.frame is {self.frame}, but {_short(self.molecule)} ends at frame "
                f"{len(frames)}. Lower it."
            )
        for i in [self.frame - 1] if self.frame else range(len(frames)):
            label = f"{self.molecule}, frame {i + 1}" if len(frames) > 1 else self.molecule
            geometry = frames[i]()
            try:
                reading = self._reading(label, geometry)
            except InputError as error:
                raise InputError(f"{_short(label)}: {error}") from None
            if self.frame and frames[1:] and _is_on_a_curve(reading, frames):
                reading = reading._replace(is_known=True)
            yield reading._replace(molecule=self._with_ecp(reading.molecule))

    def _reading(self, label: str, geometry: Geometry) -> Reading:
        if solid := cells.periodic(self, geometry):
            return Reading(label, solid, geometry.unit or self.length_unit, True, True, True)
        charge, spin = statements.settle(geometry, self.charge, self.spin)
        hydrogens.check(geometry.valences, charge, spin)

        def read_in(unit: str) -> Molecule:
            return Molecule.create(geometry.symbols, _in_bohr(geometry, unit), charge, spin)

        unit = geometry.unit or geometry.usual_unit or self.length_unit
        molecule = read_in(unit)
        # One `system.unit` serves a whole list, so it overrules a format only where that misfits.
        if (
            self.unit
            and not geometry.unit
            and bond_lengths.better_unit(molecule, unit) == self.unit
        ):
            unit, molecule = self.unit, read_in(self.unit)
        is_known = self.molecule in builtins() or bool(recognise(molecule))
        is_unit_stated = bool(geometry.unit or self.unit)
        return Reading(label, molecule, unit, is_unit_stated, is_known, spin is not None)

    def _with_ecp(self, molecule: Molecule) -> Molecule:
        if self.ecp in (None, "", "None"):  # the last is how a command line unsets it
            if self.ecp_elements not in (None, "", "None"):
                raise InputError("system.ecp_elements is set, but not system.ecp. Set it to ccecp.")
            return molecule
        name = pseudopotentials.read_name(self.ecp)
        elements = pseudopotentials.covered(name, molecule.symbols, self.ecp_elements)
        return molecule.with_ecp(name, elements)


def check_molecule_count(source: str, count: int) -> None:
    if count > MAX_MOLECULES:
        raise InputError(f"{source} gives over {MAX_MOLECULES:,} molecules. Choose fewer of them.")


def _checked(readings: list[Reading]) -> list[Reading]:
    """Points of one curve are judged together, since some of them are stretched on purpose."""
    _check_one_ecp([x.molecule for x in readings])
    curves: dict[tuple, list[Reading]] = {}
    for x in readings:
        curves.setdefault((x.unit, x.is_unit_stated, x.molecule.formula), []).append(x)
    for (unit, is_stated, _), curve in curves.items():
        if not any(x.is_known for x in curve):
            molecules = [x.molecule for x in curve]
            bond_lengths.check_unit(_short(curve[0].label), molecules, unit, is_stated)
    return readings


def _check_one_ecp(molecules: list[Molecule]) -> None:
    covered = {symbol for molecule in molecules for symbol in molecule.ecp_elements}
    if len({x.ecp for x in molecules}) > 1 or any(
        covered.intersection(x.symbols) != set(x.ecp_elements) for x in molecules
    ):
        raise InputError(
            "The molecules have different pseudopotentials, so their energies could not be "
            "compared. Set system.ecp and system.ecp_elements once, for all."
        )
    if molecules[0].ecp and not covered:
        raise InputError(
            f"system.ecp is {molecules[0].ecp}, but no atom of {display_name(molecules[0])} "
            "gets it. Choose another or other system.ecp_elements, or unset it."
        )


def _check_entry(entry: dict[str, Any]) -> None:
    """The keys that an entry of a list sets."""
    kinds = {"molecule": str, "unit": str, "charge": int, "spin": int, "frame": int}
    kinds |= {"ignore_cell": bool, "ecp": str, "ecp_elements": str}
    kinds |= {"cell": str, "supercell": str, "twist": str, "electrons": int, "rs": float}
    for key, value in entry.items():
        if key not in kinds:
            raise InputError(f"system.{key} is not a config key. {suggestion(str(key), kinds)}")
        if value is not None and (
            type(value) not in (kinds[key], int if key == "rs" else None)
            or (key == "unit" and value not in ("angstrom", "bohr"))
            or (key in ("frame", "electrons", "rs") and not entry[key] > 0)
        ):
            by_key = {"unit": "angstrom or bohr", "frame": "at least 1", "electrons": "at least 1"}
            by_kind = {int: "an integer", str: "text", bool: "true or false", float: "above 0"}
            wanted = by_key.get(key, by_kind[kinds[key]])
            raise InputError(f"system.{key} is {value!r} in the list, but must be {wanted}.")


def _short(label: str) -> str:
    """Inline atoms may be many, and on several lines."""
    return label if os.path.sep in label else " ".join(label[:80].split())


def _in_bohr(geometry: Geometry, unit: str) -> np.ndarray:
    return np.array(geometry.coords) / (ANGSTROM_PER_BOHR if unit == "angstrom" else 1)


def _is_on_a_curve(reading: Reading, frames: list[Parser]) -> bool:
    """Whether other frames show that a stretched one is in the right unit."""
    if not bond_lengths.better_unit(reading.molecule, reading.unit):
        return False
    others = (parse() for parse in frames[:: len(frames) // 100 + 1])
    return any(
        bond_lengths.is_ordinary(
            dataclasses.replace(reading.molecule, coords=tuple(_in_bohr(x, reading.unit)))
        )
        for x in others
        if tuple(x.symbols) == reading.molecule.symbols
    )


def _frames(text: str) -> list[Parser]:
    path = os.path.expanduser(text)
    if known := builtins().get(text):
        m = known.molecule
        stated = statements.charge(text, m.charge) + statements.spin(text, m.spin)
        return [lambda: Geometry(list(m.symbols), [list(x) for x in m.coords], stated, "bohr")]
    if text == cells.GAS:
        return [lambda: Geometry([], [])]
    if text in SYMBOLS:
        return [lambda: Geometry([text], [[0.0, 0.0, 0.0]])]
    if os.path.exists(path) or re.fullmatch(r".*(\.[A-Za-z]{2,}2?|/.*)|coord|POSCAR|CONTCAR", text):
        return [functools.partial(_from_file, x, Path(path)) for x in files.frames(path)]
    if re.search(r"[\s,;]", text):
        return [functools.partial(parse_inline, text)]
    raise InputError(
        f"system.molecule is {text!r}, which is not a built-in molecule, a file or inline "
        f"atoms such as 'H 0 0 0; H 0 0 0.74'. {suggestion(text, builtins())}"
    )


def _from_file(parse: Parser, path: Path) -> Geometry:
    return with_sidecars(parse(), path)
