"""A restricted (open-shell) Hartree-Fock solution that is a minimum, not merely stationary."""

from typing import TYPE_CHECKING

import numpy as np

from nnvmc.chemistry import fragments, huckel
from nnvmc.systems.elements import atomic_number, ground_state_spin, outer_shells
from nnvmc.systems.molecule import Molecule

if TYPE_CHECKING:
    from pyscf.gto import Mole
    from pyscf.scf.hf import SCF

_MOST_DESCENTS = 6
# Basis functions. A test of stability costs a few SCFs, which is nothing up to the first size.
_ALWAYS_TESTED, _TWO_STARTS, _NEVER_TESTED = 40, 120, 300
_FITTED = 200  # beyond which exact integrals would take many minutes, and fitted ones stand in
_LOWER = 1e-6  # Ha
# The real d orbitals of one spin that give the term of highest L, as Hund's second rule wants.
_D_ORBITALS = (), (-2,), (0, 2), (-2, -1, 1), (-2, -1, 0, 1), (-2, -1, 0, 1, 2)


def converge(mole: "Mole") -> "SCF":
    """PySCF's solution, after following its instabilities downhill. It may be unconverged."""
    from pyscf import lib

    symbols, coords = tuple(mole.elements), tuple(map(tuple, mole.atom_coords().tolist()))
    molecule = Molecule(symbols, coords, mole.charge, mole.spin)
    # Threaded sums vary from run to run, and would rotate degenerate orbitals differently.
    with lib.with_omp_threads(None if mole.nao > _NEVER_TESTED else 1):
        if atom := _ground_configuration(mole):
            lower = _descend(atom)
            # Hartree-Fock can prefer a configuration that the real atom does not.
            return lower if abs(_d_electrons(lower) - _d_electrons(atom)) < 0.5 else atom
        if mole.nao > _NEVER_TESTED or (
            mole.nao > _ALWAYS_TESTED and mole.spin == 0 and fragments.is_plain(molecule, 0)
        ):
            return _run(mole, "minao")
        best = _descend(_run(mole, "minao"))
        # An open d shell has many minima, and no descent leads from one to another.
        if huckel.has_open_d_shell(molecule) and mole.nao <= _TWO_STARTS:
            other = _descend(_run(mole, "1e"))
            return other if _is_better(other, best) else best
        return best


def _run(mole: "Mole", guess: str) -> "SCF":
    """With a second-order solver if need be."""
    from pyscf import scf

    solver = scf.RHF(mole)
    solver = solver.density_fit("def2-universal-jkfit") if mole.nao > _FITTED else solver
    solution = solver.run(chkfile=None, init_guess=guess)
    return solution if solution.converged else _minimise(solution, solution.mo_coeff)


def _minimise(solution: "SCF", orbitals: np.ndarray) -> "SCF":
    """Downhill from `orbitals`. DIIS could climb back to the saddle point."""
    return solution.newton().set(max_cycle=100).run(orbitals, solution.mo_occ).undo_soscf()


def _descend(solution: "SCF") -> "SCF":
    """Along the orbital Hessian's negative modes (Seeger and Pople, J. Chem. Phys. 66, 3045)."""
    from pyscf.scf import stability

    if solution.mol.nelectron == 1 or np.ptp(solution.mo_occ) == 0:  # nothing to rotate
        return solution
    test = stability.rohf_internal if solution.mol.spin else stability.rhf_internal
    for _ in range(_MOST_DESCENTS):
        orbitals, is_stable = test(solution, with_symmetry=False, return_status=True)
        if is_stable or not _is_better(lower := _minimise(solution, orbitals), solution):
            break
        solution = lower
    return solution


def _is_better(new: "SCF", old: "SCF") -> bool:
    return bool(new.converged and (not old.converged or new.e_tot < old.e_tot - _LOWER))


def _d_electrons(solution: "SCF") -> float:
    orbitals = solution.mo_coeff
    populations = (orbitals * (solution.get_ovlp() @ orbitals)) @ solution.mo_occ
    return float(populations[["d" in x[2] for x in solution.mol.ao_labels(fmt=False)]].sum())


def _ground_configuration(mole: "Mole") -> "SCF | None":
    """A d-block atom in its ground state, relaxed from fixed numbers of electrons in each (l, m).

    Left to fill the lowest orbitals, the SCF puts the wrong number of electrons in s and d.
    """
    from pyscf import gto, scf

    z = atomic_number(mole.elements[0])
    electrons = z - mole.charge
    shells = outer_shells(z, electrons) if mole.natm == 1 else None
    if shells is None or not shells[1] or mole.spin != ground_state_spin(z, electrons):
        return None
    (s, d), closed = shells, (4, 3, 1) if electrons > atomic_number("Kr") else (3, 2, 0)
    kept = np.subtract(closed, gto.ecp.core_configuration(mole.atom_nelec_core(0))[:3]).tolist()
    counts = {"s+0": (kept[0] + (s > 0), kept[0] + (s > 1))}
    counts |= {f"p{m:+d}": (kept[1], kept[1]) for m in range(-1, 2)}
    for m in range(-2, 3):
        up, down = m in _D_ORBITALS[min(d, 5)], m in _D_ORBITALS[max(d - 5, 0)]
        counts[f"d{m:+d}"] = kept[2] + up, kept[2] + down
    centred = mole.copy().set_geom_([(mole.elements[0], (0, 0, 0))], symmetry=True)
    if not counts.keys() <= set(centred.irrep_name):  # a basis without d functions
        return None
    fixed = {name: pair if mole.spin else sum(pair) for name, pair in counts.items()}
    solution = scf.RHF(centred).run(chkfile=None, irrep_nelec=fixed)
    free = scf.RHF(mole).set(chkfile=None, mo_occ=solution.mo_occ, _eri=solution._eri)
    return _minimise(free, np.asarray(solution.mo_coeff))
