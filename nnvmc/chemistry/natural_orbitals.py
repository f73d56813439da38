"""An orthonormal Gaussian basis, and the eigenvectors of a sampled density matrix in it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnvmc.chemistry.hartree_fock import pyscf_molecule
from nnvmc.errors import InputError
from nnvmc.systems.molecule import Molecule

_MOST_ELECTRONS_FOR_TRIPLE_ZETA = 20
_MOST_FUNCTIONS = 1000
_HIGHEST_DEGREE = 4  # that a molden file can hold
_DEPENDENT = 1e-9  # an eigenvalue of the overlap
_EMPTY = 1e-3  # an occupation, beyond which no row of the matrix is better than another


class OrbitalBasis:
    """Löwdin's, which no choice of signs enters: so sums can go on after an interruption."""

    def __init__(self, molecule: Molecule, name: str | None) -> None:
        is_small = molecule.n_up + molecule.n_down <= _MOST_ELECTRONS_FOR_TRIPLE_ZETA
        self.name = name or "aug-" * (molecule.charge < 0) + ("cc-pvtz" if is_small else "cc-pvdz")
        self.mole = mole = pyscf_molecule(molecule, self.name, "evaluate.basis")
        degree = max(map(mole.bas_angular, range(mole.nbas)))
        if mole.nao > _MOST_FUNCTIONS or degree > _HIGHEST_DEGREE:
            raise InputError(
                f"{self.name} has {mole.nao:,} functions up to l = {degree} here, and the limits "
                f"are {_MOST_FUNCTIONS:,} and {_HIGHEST_DEGREE}. Set a smaller evaluate.basis."
            )

    @functools.cached_property
    def coefficients(self) -> np.ndarray:
        """(atomic functions, orthonormal functions)."""
        values, vectors = np.linalg.eigh(self.mole.intor("int1e_ovlp"))
        return vectors / np.sqrt(np.maximum(values, _DEPENDENT)) @ vectors.T

    def values(self, points: np.ndarray) -> np.ndarray:
        """(..., functions) at (..., 3) in bohr."""
        atomic = self.mole.eval_gto("GTOval", points.reshape(-1, 3).astype(float))
        return (atomic @ self.coefficients).reshape(*points.shape[:-1], -1)


class NaturalOrbitals(NamedTuple):
    occupations: np.ndarray  # of both spins, falling
    errors: np.ndarray
    vectors: np.ndarray  # as columns
    matrices: np.ndarray  # (spins, p, q), symmetric


def natural_orbitals(sums: np.ndarray, samples: np.ndarray) -> NaturalOrbitals:
    """From the `sums` (groups, spins, p, q) over independent groups of so many `samples`.

    D_pq and D_qp estimate the same, and the one whose p is the fuller orbital has far less noise.
    Noise also pushes eigenvalues apart, so an error includes the push from each of the others.
    """
    n, mean = len(samples), sums.sum(0) / samples.sum()
    # Noise turns the axes of the plain mean, which would lift the fullest occupations.
    symmetric = _symmetriser(_symmetriser((mean + mean.mT) / 2)(mean))
    matrices = symmetric(mean)
    occupations, vectors = np.linalg.eigh(matrices.sum(0))
    errors = np.full_like(occupations, np.nan)
    if n > 1:
        noise = vectors.T @ symmetric(sums - samples[:, None, None, None] * mean).sum(1) @ vectors
        scatter = np.linalg.norm(noise, axis=0) / samples.sum() * (n / (n - 1)) ** 0.5
        half_gaps = np.abs(occupations[:, None] - occupations) / 2
        pushes = np.hypot(half_gaps, scatter) - half_gaps
        errors = np.hypot(np.diag(scatter), pushes.sum(1) - np.diag(pushes))
    return NaturalOrbitals(occupations[::-1], errors[::-1], vectors[:, ::-1], matrices)


def _symmetriser(guess: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """It weighs D_pq against D_qp by their rows' occupations, on the axes of the `guess`."""
    values, axes = np.linalg.eigh(guess)
    fullness = np.maximum(values, _EMPTY)[..., None]
    shares = fullness / (fullness + fullness.mT)

    def symmetric(x: np.ndarray) -> np.ndarray:
        weighted = axes @ (shares * (axes.mT @ x @ axes)) @ axes.mT
        return weighted + weighted.mT

    return symmetric
