"""The lowest states of one spin by state-averaged CASSCF, in an active space that it chooses.

The virtual orbitals of the cation are those that an excited electron sees (Hunt and Goddard, Chem.
Phys. Lett. 3, 414 (1969)). A CASCI in the lowest of them shows which orbitals the states use.
"""

import itertools
import logging
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnvmc.chemistry import hartree_fock
from nnvmc.chemistry.baseline import Baseline
from nnvmc.chemistry.stable_scf import converge
from nnvmc.errors import InputError
from nnvmc.systems.builtin import display_name
from nnvmc.systems.elements import atomic_number
from nnvmc.systems.molecule import Molecule

if TYPE_CHECKING:
    from pyscf.gto import Mole
    from pyscf.mcscf.casci import CASCI
    from pyscf.scf.hf import SCF

_log = logging.getLogger(__name__)

DEGENERATE = 1e-4  # Ha
_DEEPEST, _MOST_PAIRS = 0.4, 4  # Ha below the highest orbital, and closed shells that are active
_MOST_DETERMINANTS, _MOST_ORBITALS = 50_000, 30
_GUESSED_DETERMINANTS = 1000
_SPARE_ROOTS = 5  # for the rest of a degenerate level, and the next
_USED = 0.02  # the occupation in one state, or the hole, that keeps an orbital active
_SPIN_SHIFT, _PURE = 0.5, 0.01
_CYCLES = 12  # a start need not be converged
_MOST_DIFFUSE = 0.006  # 1/bohr^2, the exponent that a 3p Rydberg orbital needs
_SMALL = 0.05  # of the largest coefficient


class Roots(NamedTuple):
    baselines: list[Baseline]  # each with the determinants of one configuration side by side
    levels: np.ndarray  # Ha: the wide CASCI's energies, of a few more states


def solve(molecule: Molecule, basis: str, count: int, key: str) -> Roots:
    """`key` named the `basis`, to which diffuse functions are added."""
    from pyscf import lib, mcscf

    mole = _with_diffuse_shells(hartree_fock.pyscf_molecule(molecule, basis, key))
    start = converge(mole)
    with lib.with_omp_threads(1):
        wide = _wide_casci(start, count)
        levels, vectors = _pure(wide, molecule, count)
        size = count + int(np.sum(levels[count:] - levels[count - 1] < DEGENERATE))
        orbitals, n_core, n_active = _used_orbitals(wide, vectors[:size])
        solver = mcscf.CASSCF(start, n_active, tuple(n - n_core for n in mole.nelec))
        solver = _of_one_spin(solver).state_average_(np.full(size, 1 / size))
        solver.set(max_cycle_macro=_CYCLES, conv_tol=1e-6, chkfile=None)
        solver.run(orbitals, _guesses(solver, orbitals, size))
        solver.e_tot = solver.e_states
        energies, vectors = _pure(solver, molecule, size)
        densities = [_density(solver, x) for x in vectors]
        baselines = [
            _expansion(molecule, solver, x, own + np.mean(densities, 0))
            for x, own in zip(vectors[:count], densities, strict=False)
        ]
    _log.info(
        "State-averaged CASSCF(%d, %d) has the excitations %s Ha.",
        *(sum(solver.nelecas), n_active),
        ", ".join(f"{x:.3f}" for x in energies[1:count] - energies[0]),
    )
    return Roots(baselines, levels)


def leading(baseline: Baseline, count: int) -> Baseline:
    """At most `count` determinants. Those of one configuration stay together, and so its spin."""
    occupied = np.sort(np.hstack([x.occupied[x.chosen] for x in baseline.strings.values()]), 1)
    ends = 1 + np.flatnonzero([*np.any(occupied[1:] != occupied[:-1], 1), True])
    kept = max(ends[ends <= count], default=count)
    strings = {k: x._replace(chosen=x.chosen[:kept]) for k, x in baseline.strings.items()}
    return baseline._replace(strings=strings, weights=baseline.weights[:kept])


def _with_diffuse_shells(mole: "Mole") -> "Mole":
    """Each element gets one more s and p shell, and the heaviest a Rydberg series of s, p and d."""
    heaviest = max(mole.elements, key=atomic_number)
    least = _MOST_DIFFUSE * mole.elements.count(heaviest) ** (2 / 3)
    bases = {}
    for symbol, shells in mole._basis.items():
        bases[symbol] = list(shells)
        for degree in range(2 + (symbol == heaviest and atomic_number(symbol) > 2)):
            own = [x for x in shells if x[0] == degree] or [x for x in shells if x[0] == 0]
            series = min(row[0] for x in own for row in x[1:]) / 3.0 ** np.arange(1, 8)
            is_needed = series > least * (3 if degree == 2 else 1)
            is_needed[1:] &= symbol == heaviest
            bases[symbol] += [[degree, [x, 1.0]] for x in series[is_needed]]
    return mole.copy().build(basis=bases)


def _wide_casci(start: "SCF", count: int) -> "CASCI":
    from pyscf import mcscf

    mole, orbitals, levels = start.mol, start.mo_coeff.copy(), start.mo_energy
    n_occupied, n_closed = mole.nelec
    n_core = int(np.sum(levels[:n_closed] < levels[n_occupied - 1] - _DEEPEST))
    while n_closed - n_core > _MOST_PAIRS:  # by whole levels
        n_core += int(np.sum(levels[n_core:n_closed] < levels[n_core] + DEGENERATE))
    electrons = n_occupied - n_core, n_closed - n_core

    valence, virtual = orbitals[:, n_core:n_occupied], orbitals[:, n_occupied:]
    density = orbitals * start.mo_occ @ orbitals.T - valence @ valence.T / valence.shape[1]
    coulomb, exchange = start.get_jk(mole, density)
    field = start.get_hcore() + coulomb - exchange / 2
    empty_levels, rotation = np.linalg.eigh(virtual.T @ field @ virtual)
    orbitals[:, n_occupied:] = virtual @ rotation

    def fits(n: int) -> bool:
        size = math.prod(math.comb(electrons[0] + n, x) for x in electrons)
        return n <= _MOST_ORBITALS and size <= _MOST_DETERMINANTS

    ends = (1 + np.flatnonzero(np.diff(empty_levels, append=np.inf) > DEGENERATE)).tolist()
    n_virtual = max(filter(fits, ends), default=ends[0] if ends else 0)
    solver = _of_one_spin(mcscf.CASCI(start, electrons[0] + n_virtual, electrons))
    guesses = _guesses(solver, orbitals, count + _SPARE_ROOTS)
    solver.fcisolver.set(nroots=len(guesses), conv_tol=1e-7)
    return solver.set(canonicalization=False).run(orbitals, guesses)


def _guesses(solver: "CASCI", orbitals: np.ndarray, count: int) -> list[np.ndarray]:
    """The lowest states among the lowest determinants. PySCF's own guess may lack a symmetry."""
    from pyscf.fci import cistring, direct_spin1, spin_op

    space, wanted = (solver.ncas, solver.nelecas), _spin_squared(solver)
    integrals = solver.get_h1eff(orbitals)[0], solver.get_h2eff(orbitals)
    places, matrix = direct_spin1.pspace(*integrals, *space, np=_GUESSED_DETERMINANTS)
    guesses: list[np.ndarray] = []
    for column in np.linalg.eigh(matrix)[1].T:
        vector = np.zeros([cistring.num_strings(solver.ncas, n) for n in solver.nelecas])
        vector.flat[places] = column
        # A singlet and a triplet of one energy come out mixed, and either mixture will do.
        if len(guesses) < count and spin_op.spin_square0(vector, *space)[0] < wanted + 1:
            guesses.append(vector)
    return guesses


def _spin_squared(solver: "CASCI") -> float:
    return solver.mol.spin * (solver.mol.spin + 2) / 4


def _of_one_spin(solver: "CASCI") -> "CASCI":
    return solver.fix_spin_(_SPIN_SHIFT, _spin_squared(solver))


def _pure(solver: "CASCI", molecule: Molecule, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The energies and vectors of its roots that have the wanted spin, in ascending order."""
    from pyscf.fci.spin_op import spin_square0

    energies, wanted = np.ravel(solver.e_tot), _spin_squared(solver)
    vectors = solver.ci if len(energies) > 1 else [solver.ci]
    spins = [spin_square0(x, solver.ncas, solver.nelecas)[0] for x in vectors]
    kept = [i for i in np.argsort(energies) if abs(spins[i] - wanted) < _PURE]
    if len(kept) < count:
        raise InputError(
            f"CASSCF finds only {len(kept)} states of this spin for {display_name(molecule)}. "
            "Lower system.states, or choose a larger basis."
        )
    return energies[kept], [vectors[i] for i in kept]


def _density(solver: "CASCI", vector: np.ndarray) -> np.ndarray:
    from pyscf.fci.direct_spin1 import make_rdm1

    return make_rdm1(vector, solver.ncas, solver.nelecas)


def _used_orbitals(solver: "CASCI", vectors: list[np.ndarray]) -> tuple[np.ndarray, int, int]:
    """The natural orbitals of all the states, and how many are closed and how many active."""
    totals, rotation = np.linalg.eigh(-sum(_density(solver, x) for x in vectors))
    orbitals, active = solver.mo_coeff.copy(), slice(solver.ncore, solver.ncore + solver.ncas)
    orbitals[:, active] = orbitals[:, active] @ rotation
    n_closed = int(np.sum(-totals > 2 * len(vectors) - _USED))
    return orbitals, solver.ncore + n_closed, int(np.sum(-totals > _USED)) - n_closed


def _expansion(
    molecule: Molecule, solver: "CASCI", vector: np.ndarray, density: np.ndarray
) -> Baseline:
    """In the natural orbitals of `density`, which turn a degenerate level's towards this state."""
    from pyscf import fci

    rotation, n_core = np.linalg.eigh(-density)[1], solver.ncore
    active = solver.mo_coeff[:, n_core : n_core + solver.ncas] @ rotation
    orbitals = np.hstack([solver.mo_coeff[:, :n_core], active])
    strings = [fci.cistring.gen_occslst(range(solver.ncas), n) for n in solver.nelecas]
    ci = np.reshape(fci.addons.transform_ci(vector, solver.nelecas, rotation), [*map(len, strings)])

    groups: dict[tuple, list[tuple[int, ...]]] = {}
    for pair in zip(*np.nonzero(np.abs(ci) > _SMALL * np.abs(ci).max()), strict=True):
        key = sorted([*strings[0][pair[0]], *strings[1][pair[1]]])
        groups.setdefault(tuple(key), []).append(pair)
    ranked = sorted(groups.values(), key=lambda group: -sum(ci[x] ** 2 for x in group))
    rows = np.transpose(list(itertools.chain(*ranked)))
    core = np.tile(np.arange(n_core), (rows.shape[1], 1))
    occupied = [
        np.hstack([core, x[i] + n_core]).astype(int) for x, i in zip(strings, rows, strict=True)
    ]
    by_spin = dict(zip(hartree_fock.majority_first(molecule), occupied, strict=True))
    gaussians = hartree_fock.cartesian_orbitals(solver.mol, orbitals)
    return Baseline.create(molecule.system(float), gaussians, by_spin, ci[tuple(rows)])
