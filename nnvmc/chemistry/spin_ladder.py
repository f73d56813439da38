"""The lowest energy of each multiplicity of a small molecule, in about a second.

CASCI on Hartree-Fock orbitals with floating occupations, which favour no spin (Slavíček and
Martínez, J. Chem. Phys. 132, 234102 (2010)). Unlike one determinant, it holds for diradicals.
"""

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from nnvmc.systems.elements import atomic_number
from nnvmc.systems.molecule import Molecule

if TYPE_CHECKING:
    from pyscf.gto import Mole
    from pyscf.scf.hf import SCF

_BASES = "6-31g*", "3-21g"  # the first that is small enough
_MOST_FUNCTIONS = 100
_MOST_ACTIVE = 8
_TEMPERATURE = 0.08  # Ha; high enough to keep degenerate orbitals equally occupied
_DEGENERATE = 2e-3  # Ha


class Ladder(NamedTuple):
    energies: dict[int, float]  # Ha, by N_up - N_down
    method: str


@functools.lru_cache(maxsize=64)
def ladder(molecule: Molecule) -> Ladder | None:
    """Of an all-electron molecule at its lowest spin; None if it is too large or the SCF fails."""
    from pyscf import gto, lib

    atoms = list(zip(molecule.symbols, molecule.coords, strict=True))
    for basis in _BASES[int(molecule.numbers.max() > atomic_number("Kr")) :]:
        mole = gto.M(atom=atoms, unit="bohr", basis=basis, charge=molecule.charge, spin=None)
        if mole.nao <= _MOST_FUNCTIONS:
            mole.verbose = 0
            with lib.with_omp_threads(1):
                solution = _floating(mole)
                return _casci(solution, basis) if solution.converged else None
    return None


def _floating(mole: "Mole") -> "SCF":
    from pyscf import scf

    def occupations(levels: np.ndarray, _: np.ndarray | None = None) -> np.ndarray:
        def fermi(potential: float) -> np.ndarray:
            return 2 * scipy.special.expit((potential - levels) / _TEMPERATURE)

        bracket = levels.min() - 5, levels.max() + 5
        return fermi(scipy.optimize.brentq(lambda x: fermi(x).sum() - mole.nelectron, *bracket))

    solution = scf.hf.RHF(mole)
    solution.get_occ, solution.get_grad = occupations, lambda *_: np.zeros(1)
    return solution.run(chkfile=None, conv_tol=1e-6, conv_check=False)


def _valence_orbitals(solution: "SCF") -> tuple[np.ndarray, np.ndarray]:
    """Levels and orbitals, with the empty ones cut down to those that a minimal basis spans."""
    from pyscf import gto

    mole, levels, orbitals = solution.mol, solution.mo_energy, solution.mo_coeff
    minimal = mole.copy().build(basis={x: _minimal(x) for x in set(mole.elements)})
    filled = int(np.sum(solution.mo_occ > 0.5))
    overlaps = orbitals[:, filled:].T @ gto.intor_cross("int1e_ovlp", mole, minimal)
    span = np.linalg.svd(overlaps, full_matrices=False)[0][:, : max(minimal.nao - filled, 0)]
    empty, rotation = np.linalg.eigh(span.T * levels[filled:] @ span)
    virtual = orbitals[:, filled:] @ span @ rotation
    return np.append(levels[:filled], empty), np.hstack([orbitals[:, :filled], virtual])


def _minimal(symbol: str) -> list[list]:
    from pyscf import gto

    return gto.basis.load("sto-3g", "I" if symbol == "Xe" else symbol)


def _casci(solution: "SCF", basis: str) -> Ladder | None:
    from pyscf import mcscf

    (levels, orbitals), total = _valence_orbitals(solution), solution.mol.nelectron
    start, stop = _window(levels, total)
    size, electrons = stop - start, total - 2 * start
    energies = {}
    for spin in range(total % 2, min(electrons, 2 * size - electrons) + 1, 2):
        casci = mcscf.CASCI(solution, size, ((electrons + spin) // 2, (electrons - spin) // 2))
        casci.canonicalization, casci.fcisolver.conv_tol = False, 1e-5
        casci.fcisolver.nroots = 2  # one start may lack the symmetry of the lowest state
        casci.fix_spin_(ss=spin * (spin + 2) / 4)
        energies[spin] = float(np.min(casci.kernel(orbitals)[0]))
    return Ladder(energies, f"CASCI({electrons}, {size})/{basis}") if len(energies) > 1 else None


def _window(levels: np.ndarray, electrons: int) -> tuple[int, int]:
    """The most orbitals around the Fermi level that split no degenerate set, and no core."""
    edges = np.flatnonzero(np.diff(levels, prepend=-np.inf, append=np.inf) > _DEGENERATE).tolist()
    middle = electrons / 2
    highest = levels[min(int(middle), len(levels) - 1)]
    windows = [
        (start, stop)
        for start in edges
        for stop in edges
        if start < middle < stop <= start + _MOST_ACTIVE and highest - levels[start] < 1.5
    ]
    return max(windows, key=lambda x: (middle - x[0]) * (x[1] - middle), default=(0, 0))
