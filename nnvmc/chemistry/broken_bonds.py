"""A start for broken bonds, whose two electrons restricted Hartree-Fock keeps in one orbital.

Training does not find its way out of that state: N2 at 4 bohr stays 0.17 Ha too high.
"""

import logging
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnvmc.chemistry import hartree_fock
from nnvmc.chemistry.baseline import Baseline
from nnvmc.systems.molecule import Molecule

if TYPE_CHECKING:
    from pyscf.gto import Mole
    from pyscf.scf.uhf import UHF

_log = logging.getLogger(__name__)

_MOST_DESCENTS = 8
_ALWAYS_TRIED, _NEVER_TRIED = 80, 300  # basis functions
_FEWEST_PAIRS = 0.5  # less is the spin polarisation of a sound molecule


class Unpaired(NamedTuple):
    baseline: Baseline
    energy: float  # Ha, of the unrestricted determinant
    pairs: float  # how many have come apart: <S^2> - S_z (S_z + 1)


def unpaired(molecule: Molecule, basis: str, is_likely: bool = True) -> Unpaired | None:
    """Unrestricted Hartree-Fock, if it parts any pair of electrons.

    With as many up as down, its image under a flip of all spins is added, which removes every odd
    S. For one broken bond, that leaves the pure singlet of Heitler and London.
    """
    mole = hartree_fock.pyscf_molecule(molecule, basis)
    has_bonds = mole.natm > 1 and mole.nelec[1] > 0 and mole.nelec[0] < mole.nao
    if not has_bonds or mole.nao > (_NEVER_TRIED if is_likely else _ALWAYS_TRIED):
        return None
    solution = _lowest(mole)
    pairs = solution.spin_square()[0] - mole.spin * (mole.spin + 2) / 4
    if not solution.converged or pairs < _FEWEST_PAIRS:
        return None
    _log.info("Unrestricted Hartree-Fock parts %.1f pairs: %.6f Ha.", pairs, solution.e_tot)
    columns = [x[:, n > 0] for x, n in zip(solution.mo_coeff, solution.mo_occ, strict=True)]
    orbitals = hartree_fock.cartesian_orbitals(mole, np.hstack(columns))
    alpha, beta = np.split(np.arange(mole.nelectron), [mole.nelec[0]])
    strings = ([alpha], [beta]) if mole.spin else ([alpha, beta], [beta, alpha])
    occupied = dict(zip(hartree_fock.majority_first(molecule), map(np.array, strings), strict=True))
    weights = np.full(len(strings[0]), len(strings[0]) ** -0.5)
    baseline = Baseline.create(molecule.system(float), orbitals, occupied, weights)
    return Unpaired(baseline, float(solution.e_tot), float(pairs))


def _lowest(mole: "Mole") -> "UHF":
    """Downhill along the orbital Hessian's negative modes, which may part the two spins."""
    from pyscf import lib, scf
    from pyscf.scf import stability

    with lib.with_omp_threads(1):  # as in `stable_scf`
        solution = scf.UHF(mole).run(chkfile=None)
        for _ in range(_MOST_DESCENTS):
            orbitals, is_stable = stability.uhf_internal(solution, False, return_status=True)
            if is_stable and solution.converged:
                break
            solution = solution.newton().run(orbitals, solution.mo_occ).undo_soscf()
    return solution
