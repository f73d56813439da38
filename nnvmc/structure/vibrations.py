"""Harmonic frequencies from the forces on either side of a minimum, along each normal mode.

Against noise the displacements must be long, and so reach where the surface is not harmonic. The
model's surface shows how much that adds to the differences, and that is taken off.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy

from nnvmc.structure.search import Minimum, Sample
from nnvmc.systems.motions import internal_motions
from nnvmc.systems.units import WAVENUMBERS_PER_HARTREE

_RISE = 0.0035  # Ha, at each displacement; then all modes need the same error of the forces
_LONGEST = 0.3  # bohr
_LARGEST_CORRECTION = 0.15  # beyond this share of a curvature, the model has changed its state
_DRAWS = 2000


class Plan(NamedTuple):
    shifts: np.ndarray  # (modes, 3N), bohr; the samples are at +shift and -shift, in turn
    anharmonic: np.ndarray  # (modes, 3N): the model's (F(-shift) - F(shift)) / 2 less H shift
    stiffening: np.ndarray  # (modes, 3N): the gradient of the model's shift . H shift

    @classmethod
    def of(
        cls,
        coords: np.ndarray,
        masses: np.ndarray,
        hessian: np.ndarray,
        forces: Callable[[np.ndarray], np.ndarray],
    ) -> Self:
        """`hessian` and `forces(shift)` are the model's."""
        motions = internal_motions(coords, masses)
        stiffness, inertia = motions @ hessian @ motions.T, _inertia(motions, masses)
        modes = scipy.linalg.eigh(stiffness, inertia)[1].T @ motions
        modes /= np.linalg.norm(modes, axis=1, keepdims=True)
        curvatures = np.abs(np.einsum("ki,ij,kj->k", modes, hessian, modes))
        shifts = (
            modes * np.sqrt(2 * _RISE / np.maximum(curvatures, 2 * _RISE / _LONGEST**2))[:, None]
        )
        ahead, behind = (np.array([forces(sign * x) for x in shifts]) for sign in (1, -1))
        anharmonic = (behind - ahead) / 2 - shifts @ hessian
        is_smooth = np.abs(np.sum(anharmonic * shifts, 1)) < _LARGEST_CORRECTION * 2 * _RISE
        stiffening = 2 * forces(0 * shifts[0]) - ahead - behind
        return cls(shifts, anharmonic * is_smooth[:, None], stiffening * is_smooth[:, None])

    @property
    def round(self) -> list[np.ndarray]:
        """The displacements, (N, 3) each, that together give every frequency once."""
        return [sign * x.reshape(-1, 3) for x in self.shifts for sign in (1, -1)]


class Vibrations(NamedTuple):
    frequencies: np.ndarray  # 1/cm, ascending; negative for imaginary
    errors: np.ndarray
    force_errors: np.ndarray  # the part of `errors` that further rounds can lower
    modes: np.ndarray  # (modes, N, 3), displacements of length 1


def analyse(
    plan: Plan, samples: Sequence[Sample], masses: np.ndarray, minimum: Minimum
) -> Vibrations:
    """From whole rounds. The errors are the scatter when forces and geometry are drawn anew."""
    shifts, (m, size), rng = plan.shifts, plan.shifts.shape, np.random.default_rng(0)
    forces = np.reshape([x.forces for x in samples], (-1, m, 2, size))
    covariances = np.reshape([x.covariance for x in samples], (-1, m, 2, size, size))
    weights = np.reshape([float(x.steps) for x in samples], (-1, m, 2))
    weights *= [-0.5, 0.5] / weights.sum(0)
    slopes = np.einsum("rks,rksi->ki", weights, forces) - plan.anharmonic
    covariances = covariances + minimum.training_noise * np.eye(size)
    covariances = np.einsum("rks,rksij->kij", weights**2, covariances)

    root = np.linalg.inv(np.linalg.cholesky(_inertia(shifts, masses)))

    def solve(stiffness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares, vectors = np.linalg.eigh(root @ (stiffness + stiffness.mT) / 2 @ root.T)
        return WAVENUMBERS_PER_HARTREE * np.sign(squares) * np.sqrt(np.abs(squares)), vectors

    frequencies, vectors = solve(slopes @ shifts.T)
    drawn = (
        np.stack([redrawn(rng, *x) for x in zip(slopes, covariances, strict=True)], 1) @ shifts.T
    )
    moved = redrawn(rng, np.zeros(size), minimum.covariance) @ plan.stiffening.T
    errors = [solve(x)[0].std(0) for x in (drawn + moved[:, None] * np.eye(m), drawn)]
    modes = vectors.T @ root @ shifts
    modes /= np.linalg.norm(modes, axis=1, keepdims=True)
    return Vibrations(frequencies, errors[0], errors[1], modes.reshape(m, -1, 3))


def redrawn(rng: np.random.Generator, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return rng.multivariate_normal(mean, covariance, _DRAWS, "ignore", method="eigh")


def _inertia(motions: np.ndarray, masses: np.ndarray) -> np.ndarray:
    return motions * np.repeat(masses, 3) @ motions.T
