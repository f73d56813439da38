"""Geometries with their energies and forces, as extended xyz in ASE's units."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from nnvmc.report.result import Result
from nnvmc.storage.files import atomic_write
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.units import ANGSTROM_PER_BOHR, PER_HARTREE

if TYPE_CHECKING:
    from ase import Atoms

EV = PER_HARTREE["eV"]
EV_PER_ANGSTROM = EV / ANGSTROM_PER_BOHR


def frame(symbols: Sequence[str], coords: ArrayLike, **info: object) -> "Atoms":
    """`coords` are in bohr."""
    from ase import Atoms

    return Atoms(symbols, np.multiply(coords, ANGSTROM_PER_BOHR), info=info)


def molecule_frame(molecule: Molecule, energy: float, error: float) -> "Atoms":
    state = {"charge": molecule.charge, "multiplicity": abs(molecule.spin) + 1}
    figures = {"energy": EV * energy, "energy_error": EV * error}
    atoms = frame(molecule.symbols, molecule.coords, **state, **figures)
    if molecule.lattice:
        atoms.cell, atoms.pbc = np.multiply(molecule.lattice.vectors, ANGSTROM_PER_BOHR), True
    return atoms


def labelled_frame(molecule: Molecule, result: Result) -> "Atoms":
    atoms = molecule_frame(molecule, result.energy, result.error)
    if result.forces is not None:
        atoms.arrays["forces"] = EV_PER_ANGSTROM * np.array(result.forces)
        atoms.arrays["forces_error"] = EV_PER_ANGSTROM * np.array(result.forces_error)
    return atoms


def as_extxyz(frames: Sequence["Atoms"]) -> bytes:
    from ase.io.extxyz import write_extxyz

    text = io.StringIO()
    write_extxyz(text, frames)
    return text.getvalue().encode()


def write_frames(path: Path, frames: Sequence["Atoms"]) -> None:
    with atomic_write(path) as file:
        file.write(as_extxyz(frames))
