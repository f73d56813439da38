"""From the `system` section of a config to a molecule."""

import dataclasses
import json
import logging
import os
import re
from pathlib import Path
from typing import Literal

import numpy as np

from nnvmc.errors import InputError, suggestion
from nnvmc.systems.bond_lengths import warn_of_wrong_unit
from nnvmc.systems.builtin import builtins, recognise
from nnvmc.systems.deepqmc_yaml import parse_yaml
from nnvmc.systems.elements import SYMBOLS
from nnvmc.systems.geometry import Geometry, SpinHint
from nnvmc.systems.molecule import ANGSTROM_PER_BOHR, Molecule
from nnvmc.systems.xyz import parse_inline, split_frames
from nnvmc.types import Count

_log = logging.getLogger(__name__)

# Either is read in a few seconds. An xyz file may hold a trajectory.
MAX_XYZ_KIB = 32 * 1024
MAX_YAML_KIB = 256


@dataclasses.dataclass(frozen=True)
class SystemSettings:
    molecule: str = ""
    unit: Literal["angstrom", "bohr"] = "angstrom"
    charge: int | None = None
    spin: int | None = None
    frame: Count | None = None
    ignore_cell: bool = False

    def read(self) -> Molecule:
        """The molecule. A charge or spin set here overrides what its source says."""
        geometry = _geometry(self.molecule.strip(), self.frame)
        if geometry.periodic and not self.ignore_cell:
            raise InputError(
                f"{self.molecule} declares a periodic cell, and nnvmc treats isolated molecules "
                "only. To run its atoms in isolation, set system.ignore_cell=True."
            )
        unit = geometry.unit or self.unit
        coords = np.array(geometry.coords) / (ANGSTROM_PER_BOHR if unit == "angstrom" else 1)
        charge = geometry.charge if self.charge is None else self.charge
        # A source's spin belongs to the source's charge.
        follows_source = self.spin is None and (charge or 0) == (geometry.charge or 0)
        spin = geometry.spin if follows_source else self.spin
        molecule = Molecule.create(geometry.symbols, coords, charge, spin)
        if follows_source and spin is None and geometry.spin_hint:
            molecule = _with_hinted_spin(molecule, geometry.spin_hint)
        if self.molecule.strip() not in builtins() and not recognise(molecule):
            warn_of_wrong_unit(molecule, unit, is_stated=geometry.unit is not None)
        return molecule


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


def _geometry(text: str, frame: int | None) -> Geometry:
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
        return frames[_frame_index(path, len(frames), frame)].parse()
    elif re.search(r"[\s,;]", text):
        only = parse_inline(text)
    else:
        raise InputError(
            f"system.molecule is {text!r}, which is not a built-in molecule, a file or inline "
            f"atoms such as 'H 0 0 0; H 0 0 0.74'. {suggestion(text, builtins())}"
        )
    _frame_index("system.molecule", 1, frame)
    return only


def _frame_index(source: str, n_frames: int, frame: int | None) -> int:
    if frame is None and n_frames > 1:
        raise InputError(
            f"{source} holds {n_frames} frames, and a run takes one. Choose it with system.frame, "
            f"from 1 to {n_frames}."
        )
    if frame is not None and frame > n_frames:
        raise InputError(
            f"system.frame is {frame}, but {source} ends at frame {n_frames}. Lower it."
        )
    return (frame or 1) - 1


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
