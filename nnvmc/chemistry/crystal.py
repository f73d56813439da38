"""PySCF's periodic Hartree-Fock, as real and localised orbitals of the simulation cell.

It is solved on the given cell, at the k-points that the supercell and its twist allow. Only
`exxdiv="ewald"` gives the energy of our Hamiltonian.
"""

import warnings
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nnvmc.chemistry.bloch import BlochOrbitals
from nnvmc.chemistry.hartree_fock import Solution, cartesian_orbitals, pyscf_molecule
from nnvmc.chemistry.localisation import localising_rotation
from nnvmc.errors import InputError, warn
from nnvmc.systems.lattice import Lattice, reciprocal
from nnvmc.systems.molecule import Molecule

if TYPE_CHECKING:
    from pyscf.pbc.gto import Cell

_LEAST_EXPONENT = 0.1  # 1/bohr^2. More diffuse functions of neighbouring atoms repeat each other.
_BETWEEN_BANDS = 0.7  # Ha: orbitals across a wider gap are not mixed, so that cores stay cores
_POINTS_FOR_A_NUCLEUS = 64


def pyscf_cell(molecule: Molecule, basis: str, is_whole: bool = False) -> "Cell":
    """The given cell, or the simulation cell."""
    from pyscf.pbc import gto

    lattice, mole = cast(Lattice, molecule.lattice), pyscf_molecule(molecule, basis)
    rows = np.array(lattice.vectors) if is_whole else lattice.given
    atoms = mole.atom if is_whole else mole.atom[: mole.natm // lattice.n_cells]
    cell = gto.Cell(atom=atoms, a=rows * np.sign(np.linalg.det(rows)), unit="bohr", verbose=0)
    with warnings.catch_warnings(action="ignore"):  # one cell's electrons need not fit the spin
        cell.set(basis=mole.basis, ecp=mole.ecp, spin=mole.spin, precision=1e-7)
        cell.set(exp_to_discard=_LEAST_EXPONENT).build(dump_input=False, parse_arg=False)
    if cell.nao * len(molecule.symbols) < max(molecule.n_up, molecule.n_down) * len(atoms):
        raise InputError(
            f"Without its diffuse functions, {basis} is too small for this solid. Set "
            "pretrain.basis to a larger one, such as cc-pvtz, or set pretrain.steps=0."
        )
    return cell


def solve(molecule: Molecule, basis: str) -> Solution:
    from pyscf.pbc import scf

    lattice, cell = cast(Lattice, molecule.lattice), pyscf_cell(molecule, basis)
    points = lattice.twist_vector + lattice.repeats @ reciprocal(np.array(lattice.vectors))
    with warnings.catch_warnings(action="ignore"):
        solver = (scf.KUHF if molecule.spin else scf.KRHF)(cell, points, exxdiv="ewald")
        solver = solver.density_fit().run(chkfile=None)
    whole = pyscf_cell(molecule, basis, is_whole=True)
    overlap = np.real(whole.pbc_intor("int1e_ovlp", kpts=lattice.twist_vector))
    phases = np.exp(1j * points @ (lattice.repeats @ lattice.given).T) / lattice.n_cells**0.5
    found = solver.mo_coeff, solver.mo_energy, solver.mo_occ
    sampled, by_spin = _sampled(molecule, whole), []
    for orbitals, levels, occupations in zip(*found, strict=True) if molecule.spin else [found]:
        each = list(zip(phases, orbitals, levels, occupations, strict=True))
        bloch = np.hstack([np.kron(t[:, None], c[:, n > 0]) for t, c, _, n in each])
        energies = np.concatenate([e[n > 0] for *_, e, n in each])
        bands = [_localised(_real(x, overlap), sampled) for x in _bands(bloch, energies)]
        by_spin.append(np.hstack([bloch.real[:, :0], *bands]))
    coefficients = np.hstack([by_spin[0], by_spin[-1]][:: -1 if molecule.spin < 0 else 1])
    energy = float(solver.e_tot) * lattice.n_cells
    return Solution(cartesian_orbitals(whole.to_mol(), coefficients), energy, solver.converged)


def _bands(orbitals: np.ndarray, energies: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(energies)
    ends = 1 + np.flatnonzero(np.diff(energies[order]) > _BETWEEN_BANDS)
    return [x for x in np.split(orbitals[:, order], ends, 1) if x.size]


def _real(orbitals: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """As many real ones. They span the same space if each k comes with its opposite."""
    parts, count = np.hstack([orbitals.real, orbitals.imag]), orbitals.shape[1]
    occupations, vectors = np.linalg.eigh(parts.T @ overlap @ parts)
    if occupations[-count] < 0.99:
        warn(
            "Hartree-Fock fills only part of a degenerate level, so the training may not find the "
            "lowest state. Compare seeds, or choose another system.twist or system.supercell."
        )
    return parts @ vectors[:, -count:] / occupations[-count:] ** 0.5


def _sampled(molecule: Molecule, whole: "Cell") -> np.ndarray:
    """The basis at points round the nuclei, (points, functions)."""
    gaussians = cartesian_orbitals(whole.to_mol(), np.eye(whole.nao))
    basis, system = (
        BlochOrbitals.of(gaussians, cast(Lattice, molecule.lattice)),
        molecule.system(float),
    )
    directions = np.random.default_rng(0).normal(size=(_POINTS_FOR_A_NUCLEUS, 3))
    offsets = 0.6 * directions * (np.arange(len(directions)) > 0)[:, None]
    each: Any = (basis.functions(system, x + offsets, np) for x in system.coords)
    return np.vstack(list(each)) @ np.asarray(basis.coefficients)


def _localised(orbitals: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """One envelope fits such an orbital, but a Bloch wave would leave its signs to the network."""
    return orbitals @ localising_rotation(sampled @ orbitals)
