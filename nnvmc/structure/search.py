"""Where the minimum lies, from all forces so far.

Line searches and updates of the Hessian would feed on the noise. So each step is Newton's with a
model Hessian H, and once the forces are within their errors, the estimates R + H^-1 F are averaged.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnvmc.systems.motions import internal_motions

FEWEST_TO_AVERAGE = 8  # for their scatter to show the noise of the training
SOFTEST = 0.005  # Ha/bohr²: a flatter mode is taken to have this curvature
_SOFTEST_ON_THE_WAY = 0.02
_LONGEST_STEP, _SHORT_STEP, _PUSH = 0.2, 0.02, 0.1  # bohr
_ERRORS_OF_A_SHORT_STEP = 4
_PUSHING_GEOMETRIES = 12  # later, a saddle point that persists may be the model's alone


class Sample(NamedTuple):
    """The forces at one geometry, in atomic units."""

    coords: np.ndarray  # (N, 3)
    forces: np.ndarray  # (N, 3)
    covariance: np.ndarray  # (3N, 3N), from the sampling alone
    steps: int  # of its evaluation

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(np.abs(np.diag(self.covariance))).reshape(-1, 3)


class Minimum(NamedTuple):
    """The best estimate, which is also the geometry to measure next."""

    coords: np.ndarray  # (N, 3)
    covariance: np.ndarray  # (3N, 3N)
    weights: np.ndarray  # of the last samples, which it averages; empty while it is on the way
    force_error: float  # of their mean, along the direction where that is largest
    training_noise: float  # the variance of a force from one training to the next
    curvature: float  # the model's lowest


def locate(samples: Sequence[Sample], hessian: np.ndarray, bias: float = 0.0) -> Minimum:
    """`hessian` is the model's at the last sample.

    `bias` is the size of an error in each bond's force that all samples share, in Ha/bohr.
    """
    last = samples[-1]
    motions = internal_motions(last.coords)
    curvatures, vectors = np.linalg.eigh(motions @ hessian @ motions.T)
    modes, stiffness = vectors.T @ motions, np.maximum(np.abs(curvatures), SOFTEST)

    def pull(x: Sample) -> np.ndarray:
        return modes @ x.forces.ravel()

    def noise(x: Sample) -> np.ndarray:
        return modes @ x.covariance @ modes.T

    def is_close(x: Sample) -> bool:
        unclear = _ERRORS_OF_A_SHORT_STEP * np.sqrt(np.diag(noise(x)))
        return bool(np.all(np.abs(pull(x)) < np.maximum(_SHORT_STEP * stiffness, unclear)))

    # By symmetry, a start may have no force along the way down from a saddle point.
    pushes = (curvatures < -SOFTEST) & (len(samples) < _PUSHING_GEOMETRIES)
    close = [] if pushes.any() else list(itertools.takewhile(is_close, reversed(samples)))
    near = close[-2::-1]  # the first to arrive has a wave function from far away
    if near:
        shifts = [modes @ (x.coords - last.coords).ravel() for x in near]
        pulls = stiffness * shifts + np.array([pull(x) for x in near])
        steps = np.array([x.steps for x in near])
        weights, covariance, excess = pooled(pulls, np.array([noise(x) for x in near]), steps)
        move = weights @ pulls / stiffness
    else:
        weights, covariance, excess = np.zeros(0), noise(last), 0.0
        move = pull(last) / np.maximum(stiffness, _SOFTEST_ON_THE_WAY)
        move = np.where(pushes, np.copysign(np.maximum(np.abs(move), _PUSH), move), move)
    move *= _LONGEST_STEP / max(float(np.linalg.norm(move)), _LONGEST_STEP)
    response = modes / stiffness[:, None]
    shared = 2 * bias**2 * np.eye(len(modes))  # a bond's force acts on two atoms
    return Minimum(
        last.coords + (move @ modes).reshape(-1, 3),
        response.T @ (covariance + shared) @ response,
        weights,
        float(np.linalg.eigvalsh(covariance)[-1] ** 0.5),
        excess,
        float(curvatures[0]),
    )


def pooled(
    values: np.ndarray, covariances: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Weights for the mean of `values` (n, m), its covariance, and their variance beyond theirs.

    A sample's own error must not set its weight, since the two are correlated.
    """
    n, m = values.shape
    of_a_step = np.mean(steps[:, None, None] * covariances, 0)
    own = np.trace(of_a_step) / m / steps + np.finfo(float).tiny ** 0.25
    # The moment estimate of DerSimonian and Laird, Control. Clin. Trials 7, 177 (1986).
    w, excess = 1 / own, 0.0
    if n > 1:
        scatter = np.mean(w @ (values - w @ values / w.sum()) ** 2)
        excess = max(0.0, (scatter - n + 1) / (w.sum() - w @ w / w.sum()))
    w = 1 / (own + excess)
    w /= w.sum()
    return w, np.sum(w**2 / steps) * of_a_step + w @ w * excess * np.eye(m), excess
