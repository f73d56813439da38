"""From the `system` section of a config to a molecule."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Literal

import numpy as np

from nnvmc.errors import InputError, suggestion
from nnvmc.systems.builtin import builtins
from nnvmc.systems.elements import SYMBOLS
from nnvmc.systems.molecule import ANGSTROM_PER_BOHR, Molecule
from nnvmc.systems.xyz import Geometry, parse_inline, read_xyz


@dataclasses.dataclass(frozen=True)
class SystemSettings:
    molecule: str = ""
    unit: Literal["angstrom", "bohr"] = "angstrom"
    charge: int | None = None
    spin: int | None = None

    def read(self) -> Molecule:
        """The molecule. A charge or spin set here overrides what its source says."""
        geometry = _geometry(self.molecule.strip())
        coords = np.array(geometry.coords)
        if (geometry.unit or self.unit) == "angstrom":
            coords /= ANGSTROM_PER_BOHR
        charge = geometry.charge if self.charge is None else self.charge
        spin = self.spin
        if spin is None and (charge or 0) == (geometry.charge or 0):
            spin = geometry.spin  # a stated spin belongs to the stated charge
        return Molecule.create(geometry.symbols, coords, charge, spin)


def _geometry(text: str) -> Geometry:
    if known := builtins().get(text):
        m = known.molecule
        return Geometry(list(m.symbols), [list(x) for x in m.coords], "bohr", m.charge, m.spin)
    if text in SYMBOLS:
        return Geometry([text], [[0.0, 0.0, 0.0]])
    path = os.path.expanduser(text)
    if os.path.exists(path) or re.search(r"\.[A-Za-z]{2,}$|/", text):
        return read_xyz(Path(path))
    if re.search(r"[\s,;]", text):
        return parse_inline(text)
    raise InputError(
        f"system.molecule is {text!r}, which is not a built-in molecule, an xyz file or inline "
        f"atoms such as 'H 0 0 0; H 0 0 0.74'. {suggestion(text, builtins())}"
    )
