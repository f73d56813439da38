"""A screen for low-lying high spins, in milliseconds: extended Hückel theory with exchange.

H_ab = 1.75 S_ab (H_aa + H_bb) / 2 in a minimal valence basis (Hoffmann, J. Chem. Phys. 39, 1397
(1963)). A spin density m_A on atom A gains W m_A^2 / 2, as in Stoner's model.
"""

import functools

import numpy as np
import scipy.linalg

from nnvmc.systems.elements import SYMBOLS, atomic_number
from nnvmc.systems.molecule import Molecule

# Rounded ionisation energies of the valence s and p orbitals, eV. Filled d shells count as core.
_TABLE = """
H 13.6, He 24.6, Li 5.4 3.5, Be 10 6, B 15.2 8.5, C 21.4 11.4, N 26 13.4, O 32.3 14.8, F 40 18.1,
Ne 48.5 21.6, Na 5.1 3, Mg 9 4.5, Al 12.3 6.5, Si 17.3 9.2, P 18.6 11, S 20 12, Cl 26.3 14.2,
Ar 29.2 15.8, K 4.3 2.7, Ca 6.1 4, Cu 7.7 4, Zn 9.4 5, Ga 12.6 6, Ge 16 9, As 17.6 10,
Se 20.5 11.5, Br 24 13.1, Kr 27.5 14.2, Rb 4.2 2.6, Sr 5.7 3.7, Ag 7.6 3.8, Cd 9 4.8, In 12 5.8,
Sn 15 8.3, Sb 16.5 9.5, Te 19 10.5, I 21 12, Xe 23.4 12.6
"""
_IONISATION = {x: [*map(float, rest)] for x, *rest in map(str.split, _TABLE.split(","))}
_CORES = 0, 2, 10, 18, 28, 36, 46
# A metal with an open d shell is nine equal levels, so only d0 and d1 compounds show a gap.
_METAL_LEVELS, _METAL_IONISATION = 9, 8.0
_EXCHANGE = 1.5  # W in eV; about twice that of a p shell, so that the screen errs towards high spin


def has_open_d_shell(molecule: Molecule) -> bool:
    return not set(molecule.symbols) <= _IONISATION.keys()


def valence_electrons(molecule: Molecule) -> int:
    return sum(int(z) - max(n for n in _CORES if n < z) for z in molecule.numbers) - molecule.charge


def gap(molecule: Molecule, spin: int, exchange: float = _EXCHANGE) -> float:
    """The least E(higher spin) - E(`spin`) in eV. It is 0 where the valence shell cannot say."""
    levels, weights = _orbitals(molecule.symbols, molecule.coords)
    paired = (valence_electrons(molecule) - spin) // 2
    if paired + spin > len(levels):
        return 0.0
    flips = min(paired, len(levels) - paired - spin, 3)
    if flips <= 0:  # the next electron would have to leave a core or enter a new shell
        return np.inf

    def energy(down: int, up: int) -> float:
        density = weights[:, down:up].sum(1)
        return levels[:down].sum() + levels[:up].sum() - exchange * density @ density / 2

    own, *higher = (energy(paired - n, paired + spin + n) for n in range(flips + 1))
    return float(min(higher) - own)


@functools.lru_cache(maxsize=16)
def _orbitals(
    symbols: tuple[str, ...], coords: tuple[tuple[float, ...], ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The levels in eV, ascending, and their Löwdin weights on the atoms, (atoms, levels)."""
    own = [_atomic_levels(symbol) for symbol in symbols]
    diagonal, sizes = np.concatenate(own), [len(levels) for levels in own]
    coupled = np.repeat([x in _IONISATION for x in symbols], sizes)
    overlap = np.eye(len(diagonal))
    if atoms := [atom for atom in zip(symbols, coords, strict=True) if atom[0] in _IONISATION]:
        overlap[np.ix_(coupled, coupled)] = _overlap(atoms)
    hamiltonian = 1.75 * overlap * (diagonal[:, None] + diagonal) / 2
    np.fill_diagonal(hamiltonian, diagonal)
    norms, modes = scipy.linalg.eigh(overlap)
    inverse_root = modes / np.sqrt(np.maximum(norms, 1e-10)) @ modes.T
    levels, vectors = scipy.linalg.eigh(inverse_root @ hamiltonian @ inverse_root)
    return levels, np.add.reduceat(vectors**2, np.cumsum(sizes) - sizes)


def _atomic_levels(symbol: str) -> list[float]:
    if symbol not in _IONISATION:
        return [-_METAL_IONISATION] * _METAL_LEVELS
    s, *p = (-energy for energy in _IONISATION[symbol])
    return [s, *p * 3]


def _overlap(atoms: list[tuple[str, tuple[float, ...]]]) -> np.ndarray:
    from pyscf import gto

    basis = {symbol: _valence_shells(symbol) for symbol, _ in atoms}
    return gto.M(atom=atoms, basis=basis, unit="bohr", spin=None, verbose=0).intor("int1e_ovlp")


@functools.cache
def _valence_shells(symbol: str) -> list[list]:
    """STO-3G's outermost s and p shells. It ends at iodine, whose shells xenon borrows."""
    from pyscf import gto

    shells = gto.basis.load("sto-3g", SYMBOLS[min(atomic_number(symbol), atomic_number("I")) - 1])
    outermost = {shell[0]: shell for shell in shells}
    return [outermost[degree] for degree in range(len(_IONISATION[symbol]))]
