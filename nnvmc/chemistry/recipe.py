"""Solving for a baseline with PySCF: Hartree-Fock, or CASSCF on top of it."""

import dataclasses
import logging
import math
from typing import TYPE_CHECKING

import numpy as np

from nnvmc.chemistry import hartree_fock
from nnvmc.chemistry.active_electrons import active_by_spin
from nnvmc.chemistry.baseline import Baseline
from nnvmc.chemistry.stable_scf import converge
from nnvmc.errors import InputError
from nnvmc.systems.builtin import display_name
from nnvmc.systems.molecule import Molecule

if TYPE_CHECKING:
    from pyscf.gto import Mole
    from pyscf.mcscf.mc1step import CASSCF
    from pyscf.scf.hf import SCF

_log = logging.getLogger(__name__)

_MOST_DETERMINANTS = 2 * 10**7  # 14 electrons in 14 orbitals have 1.2e7, and take hours
_SPIN_SHIFTS = 0.2, 2.0  # Ha for each unit of S^2; the weaker converges better
_PURE = 1e-3  # in <S^2>


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The fields are the config's keys under `ansatz`. Without an active space, Hartree-Fock."""

    basis: str
    active_electrons: int | None = None
    active_orbitals: int | None = None
    ci_threshold: float = 0.01

    def solve(self, molecule: Molecule) -> tuple[Baseline, float]:
        """The baseline in float64 NumPy arrays, and PySCF's energy in hartree, before any cut."""
        from pyscf import lib

        mole = hartree_fock.pyscf_molecule(molecule, self.basis, "ansatz.basis")
        active = self._active_by_spin(mole)
        solution = converge(mole)
        if active:
            with lib.with_omp_threads(1):
                solution, occupied, weights = self._casscf(solution, active)
        else:
            occupied = [np.flatnonzero(solution.mo_occ > n)[None] for n in (0, 1)]
            weights = np.ones(1)
        method = f"CASSCF({sum(active)}, {self.active_orbitals})" if active else "Hartree-Fock"
        basis = hartree_fock.basis_name(molecule, self.basis)
        if not solution.converged:
            raise InputError(
                f"{method}/{basis} did not converge for {display_name(molecule)}, so it is no "
                "baseline. Check the geometry and system.spin, or change ansatz.basis or the "
                "active space (ansatz.active_electrons and ansatz.active_orbitals)."
            )
        _log.info("Baseline %s/%s: %.6f Ha.", method, basis, solution.e_tot)
        if active:
            _log.info("Determinants kept: %d, of weight %.4f.", len(weights), weights @ weights)

        orbitals = hartree_fock.cartesian_orbitals(mole, solution.mo_coeff)
        by_spin = dict(zip(hartree_fock.majority_first(molecule), occupied, strict=True))
        baseline = Baseline.create(molecule.system(float), orbitals, by_spin, weights)
        return baseline, float(solution.e_tot)

    def _active_by_spin(self, mole: "Mole") -> tuple[int, int] | None:
        """The active electrons of the majority and the minority spin."""
        electrons, orbitals = self.active_electrons, self.active_orbitals
        if electrons is None and orbitals is None:
            return None
        if electrons is None or orbitals is None:
            raise InputError(
                "A CASSCF baseline needs both ansatz.active_electrons and ansatz.active_orbitals. "
                "Set both, or neither for Hartree-Fock."
            )
        active = active_by_spin(mole, electrons, orbitals, "ansatz")
        size = math.prod(math.comb(orbitals, n) for n in active)
        if size > _MOST_DETERMINANTS:
            raise InputError(
                f"This active space has {size:,} determinants, and the limit is "
                f"{_MOST_DETERMINANTS:,}. Lower ansatz.active_orbitals or ansatz.active_electrons."
            )
        return active

    def _casscf(
        self, start: "SCF", active: tuple[int, int]
    ) -> tuple["CASSCF", list[np.ndarray], np.ndarray]:
        """The solution, and each spin's orbitals and the weight of its largest configurations."""
        from pyscf import fci

        solution = _of_one_multiplicity(start, self.active_orbitals, active)
        strings = [fci.cistring.gen_occslst(range(solution.ncas), n) for n in active]
        ci = np.reshape(solution.ci, [len(x) for x in strings])
        kept = np.flatnonzero(np.abs(ci) >= min(self.ci_threshold, np.abs(ci).max()))
        kept = kept[np.argsort(-np.abs(ci.flat[kept]), kind="stable")]
        occupied = [
            np.hstack([np.tile(range(solution.ncore), (len(kept), 1)), x[rows] + solution.ncore])
            for x, rows in zip(strings, np.unravel_index(kept, ci.shape), strict=True)
        ]
        return solution, [x.astype(int) for x in occupied], np.asarray(ci.flat[kept])


def _of_one_multiplicity(start: "SCF", orbitals: int | None, active: tuple[int, int]) -> "CASSCF":
    """CASSCF's lowest state with S = S_z. Electron counts alone would let a higher S in."""
    from pyscf import fci, mcscf

    wanted = start.mol.spin * (start.mol.spin + 2) / 4
    for shift in _SPIN_SHIFTS:
        solution = mcscf.CASSCF(start, orbitals, active).fix_spin_(shift, wanted)
        solution.natorb = True  # natural orbitals need the fewest determinants
        solution.run(max_cycle_macro=200)
        found = fci.spin_op.spin_square0(solution.ci, orbitals, active)[0]
        if abs(found - wanted) < _PURE:
            _log.info("CASSCF has <S^2> = %.3f.", abs(found))
            return solution
    raise InputError(
        f"CASSCF reached <S^2> = {found:.2f}, where system.spin asks for {wanted:g}. Change "
        "system.spin, ansatz.active_electrons or ansatz.active_orbitals."
    )
