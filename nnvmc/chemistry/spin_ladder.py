"""The lowest energy of each multiplicity of a small molecule, in seconds.

CASCI on Hartree-Fock orbitals with floating occupations, which favour no spin (Slavíček and
Martínez, J. Chem. Phys. 132, 234102 (2010)), and then CASSCF for the states that lie close.
Unlike one determinant, these hold for diradicals and broken bonds.
"""

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from nnvmc.systems.elements import atomic_number
from nnvmc.systems.molecule import Molecule

if TYPE_CHECKING:
    from pyscf.gto import Mole
    from pyscf.mcscf.casci import CASBase
    from pyscf.scf.hf import SCF

_BASES = "6-31g*", "3-21g"  # the first that is small enough
_MOST_FUNCTIONS, _MOST_RELAXED = 100, 50  # basis functions, for CASCI and for CASSCF
_MOST_ACTIVE = 8
_TEMPERATURE = 0.05  # Ha; high enough to keep degenerate orbitals equally occupied
_NEAR = 0.06  # Ha; states this close to the lowest get orbitals of their own
_DEEPEST = 1.5  # Ha below the Fermi level; deeper orbitals are core
_DEGENERATE = 2e-3  # Ha


class Ladder(NamedTuple):
    energies: dict[int, float]  # Ha, by N_up - N_down
    method: str


@functools.lru_cache(maxsize=64)
def ladder(molecule: Molecule) -> Ladder | None:
    """Of an all-electron molecule at its lowest spin; None if it is too large."""
    from pyscf import gto, lib

    atoms = list(zip(molecule.symbols, molecule.coords, strict=True))
    for basis in _BASES[int(molecule.numbers.max() > atomic_number("Kr")) :]:
        mole = gto.M(atom=atoms, unit="bohr", basis=basis, charge=molecule.charge, spin=None)
        if mole.nao <= _MOST_FUNCTIONS:
            mole.verbose = 0
            with lib.with_omp_threads(1):
                return _rungs(_floating(mole), basis)
    return None


def _floating(mole: "Mole") -> "SCF":
    from pyscf import scf

    def occupations(levels: np.ndarray, _: np.ndarray | None = None) -> np.ndarray:
        def fermi(potential: float) -> np.ndarray:
            return 2 * scipy.special.expit((potential - levels) / _TEMPERATURE)

        bracket = levels.min() - 5, levels.max() + 5
        return fermi(scipy.optimize.brentq(lambda x: fermi(x).sum() - mole.nelectron, *bracket))

    solution = scf.hf.RHF(mole)
    # These orbitals are only a start. Further steps would let a shell drift out of balance.
    solution.get_occ, solution.get_grad = occupations, lambda *_: np.zeros(1)
    return solution.run(chkfile=None, max_cycle=10, conv_check=False, damp=0.5, diis_start_cycle=99)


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
    """The free atom's own orbitals, with the valence p shell even if that is empty."""
    from pyscf import gto

    z = atomic_number(symbol)
    period = 1 + sum(z > n for n in (2, 10, 18, 36))
    counts = {"s": period, "p": period - 1, "d": (z > 20) + (z > 38)}
    return gto.basis.load("ano@" + "".join(f"{n}{x}" for x, n in counts.items() if n), symbol)


def _rungs(solution: "SCF", basis: str) -> Ladder | None:
    from pyscf import mcscf

    (levels, orbitals), total = _valence_orbitals(solution), solution.mol.nelectron
    start, stop = _window(levels, total)
    size, electrons = stop - start, total - 2 * start
    spins = range(total % 2, min(electrons, 2 * size - electrons) + 1, 2)
    if len(spins) < 2:
        return None

    def solver(kind: type, spin: int) -> "CASBase":
        cas = kind(solution, size, ((electrons + spin) // 2, (electrons - spin) // 2))
        cas.canonicalization, cas.fcisolver.conv_tol = False, 1e-6
        return cas.fix_spin_(ss=spin * (spin + 2) / 4)

    energies, states = {}, {}
    for spin in spins:
        casci = solver(mcscf.CASCI, spin)
        casci.kernel(orbitals, _start_of_any_symmetry(casci, orbitals))
        energies[spin], states[spin] = float(casci.e_tot), casci.ci
    near = [spin for spin in spins if energies[spin] < min(energies.values()) + _NEAR]
    if relaxes := len(near) > 1 and solution.mol.nao <= _MOST_RELAXED:
        complete = np.hstack([orbitals, _complement(solution, orbitals)])
        for spin in near:
            casscf = solver(mcscf.CASSCF, spin).set(conv_tol=1e-4, max_cycle_macro=5, chkfile=None)
            energies[spin] = float(casscf.kernel(complete, states[spin])[0])
    method = "CASSCF" if relaxes else "CASCI"
    return Ladder(energies, f"{method}({electrons}, {size})/{basis}")


def _start_of_any_symmetry(cas: "CASBase", orbitals: np.ndarray) -> np.ndarray:
    """A mix of the low determinants. From the lowest alone, PySCF would keep its symmetry."""
    integrals = cas.get_h1eff(orbitals)[0], cas.get_h2eff(orbitals)
    diagonal = cas.fcisolver.make_hdiag(*integrals, cas.ncas, cas.nelecas)
    start = np.random.default_rng(0).uniform(0.5, 1, diagonal.shape)
    start *= np.exp((diagonal.min() - diagonal) / 0.1)
    return start / np.linalg.norm(start)


def _complement(solution: "SCF", orbitals: np.ndarray) -> np.ndarray:
    overlaps = orbitals.T @ solution.get_ovlp() @ solution.mo_coeff
    return solution.mo_coeff @ scipy.linalg.null_space(overlaps)


def _window(levels: np.ndarray, electrons: int) -> tuple[int, int]:
    """The most orbitals around the Fermi level that split no degenerate set, and no core."""
    edges = np.flatnonzero(np.diff(levels, prepend=-np.inf, append=np.inf) > _DEGENERATE).tolist()
    middle = electrons / 2
    highest = levels[min(int(middle), len(levels) - 1)]
    windows = [
        (start, stop)
        for start in edges
        for stop in edges
        if start < middle < stop <= start + _MOST_ACTIVE and highest - levels[start] < _DEEPEST
    ]
    return max(windows, key=lambda x: (middle - x[0]) * (x[1] - middle), default=(0, 0))
