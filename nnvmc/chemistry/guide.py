"""Hartree-Fock's surface near one geometry: cheap, free of noise, and right to about a tenth."""

import numpy as np

from nnvmc.chemistry.hartree_fock import pyscf_molecule
from nnvmc.chemistry.stable_scf import converge
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.motions import internal_motions

_NUDGE = 0.005  # bohr


class Guide:
    def __init__(self, molecule: Molecule, basis: str) -> None:
        self._coords, self._mole = np.array(molecule.coords), pyscf_molecule(molecule, basis)
        self._density = converge(self._mole).make_rdm1()

    def forces(self, shift: np.ndarray) -> np.ndarray:
        """(3N,) in Ha/bohr, once the nuclei have moved by `shift` (3N,)."""
        from pyscf import scf

        mole = self._mole.set_geom_(self._coords + shift.reshape(-1, 3), inplace=False)
        method = scf.rohf.ROHF if mole.spin else scf.hf.RHF
        solution = method(mole).run(self._density, chkfile=None, conv_tol=1e-11)
        if not solution.converged:
            solution = solution.newton().run(solution.mo_coeff, solution.mo_occ)
        return -solution.nuc_grad_method().kernel().ravel()

    def hessian(self) -> np.ndarray:
        """(3N, 3N) in Ha/bohr², among the internal motions."""
        motions = internal_motions(self._coords)
        slopes = [self.forces(-_NUDGE * x) - self.forces(_NUDGE * x) for x in motions]
        matrix = np.array(slopes) @ motions.T / (2 * _NUDGE)
        return motions.T @ (matrix + matrix.T) / 2 @ motions
