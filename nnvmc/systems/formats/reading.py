"""From the `system` section of a config to its molecules."""

import dataclasses
import json
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from nnvmc.errors import InputError, suggestion
from nnvmc.systems import pseudopotentials
from nnvmc.systems.bond_lengths import warn_of_wrong_unit
from nnvmc.systems.builtin import builtins, recognise
from nnvmc.systems.elements import SYMBOLS
from nnvmc.systems.formats import sources
from nnvmc.systems.formats.deepqmc_yaml import parse_yaml
from nnvmc.systems.formats.geometry import Geometry, SpinHint
from nnvmc.systems.formats.xyz import parse_inline, split_frames
from nnvmc.systems.molecule import ANGSTROM_PER_BOHR, Molecule
from nnvmc.types import Count

_log = logging.getLogger(__name__)

# Either is read in a few seconds. An xyz file may hold a trajectory.
MAX_XYZ_KIB = 32 * 1024
MAX_YAML_KIB = 256
MAX_MOLECULES = 1000

_FOR_SEVERAL = (
    "For several, run `nnvmc scan`, or `nnvmc train` with ansatz.name=orbformer and without "
    "ansatz.single_molecule."
)


class Reading(NamedTuple):
    label: str  # its source, as the user knows it
    molecule: Molecule
    unit: str
    is_unit_stated: bool  # by the source
    is_known: bool
    is_spin_stated: bool  # if not, the molecule's spin is provisional


@dataclasses.dataclass(frozen=True)
class SystemSettings:
    molecule: str = ""
    unit: Literal["angstrom", "bohr"] | None = None
    charge: int | None = None
    spin: int | None = None
    frame: Count | None = None
    ignore_cell: bool = False
    ecp: str | None = None
    ecp_elements: str | None = None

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
        frames = _frames(source.molecule, source.frame)
        if len(frames) > 1:
            raise InputError(
                f"{source.molecule} holds {len(frames)} frames, and this run takes one. Choose "
                f"it with system.frame, from 1 to {len(frames)}. {_FOR_SEVERAL}"
            )
        return _checked([source._reading(*frames[0])])[0]

    def read_all(self) -> list[Reading]:
        """Every molecule of a list, a folder or a file, in order."""
        readings: list[Reading] = []
        for source in self._sources():
            frames = _frames(source.molecule, source.frame)
            check_molecule_count("system.molecule", len(readings) + len(frames))
            readings += [source._reading(*frame) for frame in frames]
        return _checked(readings)

    def _sources(self) -> list["SystemSettings"]:
        from nnvmc.config.options import instantiate  # that package imports this module

        own, found = dataclasses.asdict(self), sources.entries(self.molecule.strip())
        return [instantiate(SystemSettings, own | entry, "system.") for entry in found]

    def _reading(self, label: str, parse: Callable[[], Geometry]) -> Reading:
        geometry = parse()
        if geometry.periodic and not self.ignore_cell:
            raise InputError(
                f"{self.molecule} declares a periodic cell, and nnvmc treats isolated molecules "
                "only. To run its atoms in isolation, set system.ignore_cell=True."
            )
        unit = geometry.unit or self.length_unit
        coords = np.array(geometry.coords) / (ANGSTROM_PER_BOHR if unit == "angstrom" else 1)
        charge = geometry.charge if self.charge is None else self.charge
        # A source's spin belongs to the source's charge.
        follows_source = self.spin is None and (charge or 0) == (geometry.charge or 0)
        spin = geometry.spin if follows_source else self.spin
        try:
            molecule = Molecule.create(geometry.symbols, coords, charge, spin)
        except InputError as error:
            raise InputError(f"{label[:80]}: {error}") from None
        if follows_source and spin is None and geometry.spin_hint:
            molecule = _with_hinted_spin(molecule, geometry.spin_hint)
            spin = molecule.spin
        is_known = self.molecule in builtins() or bool(recognise(molecule))
        molecule, is_unit_stated = self._with_ecp(molecule), geometry.unit is not None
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
            warn_of_wrong_unit([x.molecule for x in curve], unit, is_stated)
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
            f"system.ecp is {molecules[0].ecp}, but no atom of {molecules[0].formula} gets it. "
            "Choose another or other system.ecp_elements, or unset it."
        )


def _with_hinted_spin(molecule: Molecule, hint: SpinHint) -> Molecule:
    n_electrons = molecule.n_up + molecule.n_down
    fitting = [s for s in hint.readings if 0 <= s <= n_electrons and (n_electrons - s) % 2 == 0]
    spin = fitting[0] if fitting else molecule.spin
    if fitting != [molecule.spin]:
        _log.warning(
            "The comment line says %r; the run has charge %d and N_up - N_down = %d. Set "
            "system.spin to confirm or change that.",
            *(hint.words, molecule.charge, spin),
        )
    return dataclasses.replace(molecule, spin=spin)


def _frames(text: str, frame: int | None) -> list[tuple[str, Callable[[], Geometry]]]:
    """The label and the parser of the chosen frame, or else of each."""
    path = os.path.expanduser(text)
    if known := builtins().get(text):
        m = known.molecule
        only = Geometry(list(m.symbols), [list(x) for x in m.coords], "bohr", m.charge, m.spin)
    elif text in SYMBOLS:
        only = Geometry([text], [[0.0, 0.0, 0.0]])
    elif re.fullmatch(r".*\.ya?ml", text, re.IGNORECASE):
        only = parse_yaml(_read_text(Path(path), MAX_YAML_KIB), path)
    elif os.path.exists(path) or re.fullmatch(r".*(\.[A-Za-z]{2,}|/.*)", text):
        frames = split_frames(_read_text(Path(path), MAX_XYZ_KIB), path)
        labels = [f"{text}, frame {i + 1}" for i in range(len(frames))] if frames[1:] else [text]
        return _chosen(path, [(x, f.parse) for x, f in zip(labels, frames, strict=True)], frame)
    elif re.search(r"[\s,;]", text):
        only = parse_inline(text)
    else:
        raise InputError(
            f"system.molecule is {text!r}, which is not a built-in molecule, a file or inline "
            f"atoms such as 'H 0 0 0; H 0 0 0.74'. {suggestion(text, builtins())}"
        )
    return _chosen("system.molecule", [(text, lambda: only)], frame)


def _chosen(source: str, frames: list[Any], frame: int | None) -> list[Any]:
    if frame is not None and frame > len(frames):
        raise InputError(
            f"system.frame is {frame}, but {source} ends at frame {len(frames)}. Lower it."
        )
    return frames if frame is None else [frames[frame - 1]]


def _read_text(path: Path, max_kib: int) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(1024 * max_kib + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path}: {cause}. Check system.molecule.") from None
    if len(raw) > 1024 * max_kib:
        raise InputError(
            f"{path} is larger than {max_kib:,} KiB. Save the one geometry to its own file."
        )
    # The JSON module's sniffer tells UTF-8, -16 and -32 apart, with or without a mark.
    return raw.decode(json.detect_encoding(raw), errors="replace")
