"""Overlaps and transition moments of K states, from the walkers of all of them.

With u_k = psi_k / sqrt(n_k) for any numbers n, and w_ij = u_i u_j / sum_k u_k^2,

    integral of u_i u_j g = sum_k N_k <w_ij g>_k,

where <>_k is the mean over state k's walkers, and N_k the norm of u_k. No w exceeds 1 in size. For
i = j and g = 1 these are linear equations for N, as in umbrella sampling. Pooling the walkers is
due to Gao et al. (arXiv:2603.14515).
"""

from typing import NamedTuple

import numpy as np

from nnvmc.estimates.means import Means


class Transitions(NamedTuple):
    """Each is (states, states), in the order of their training; the dipoles add an axis."""

    overlaps: np.ndarray
    overlaps_error: np.ndarray
    dipoles: np.ndarray  # e bohr
    dipoles_error: np.ndarray
    squares: np.ndarray  # of the dipoles
    squares_error: np.ndarray

    @classmethod
    def of(cls, means: Means) -> "Transitions":
        """From means of <w_ij g>_k as (k, i, j, 4), where g is 1 and the electrons' dipole."""
        overlaps = means.estimate(lambda x: _normalised(x)[..., 0])
        squares = means.estimate(lambda x: np.sum(_dipoles(x) ** 2, -1))
        return cls(*overlaps, *means.estimate(_dipoles), *squares)


def _normalised(means: np.ndarray) -> np.ndarray:
    shares = np.einsum("...kii->...ik", means[..., 0])
    norms = np.linalg.inv(np.eye(shares.shape[-1]) - shares + 1).sum(-1)
    integrals, roots = np.einsum("...k,...kijg->...ijg", norms, means), np.sqrt(norms)
    return integrals / (roots[..., None] * roots[..., None, :])[..., None]


def _dipoles(means: np.ndarray) -> np.ndarray:
    """Less the part that an overlap brings in, which depends on the origin."""
    overlaps, dipoles = np.split(_normalised(means), [1], -1)
    own = np.einsum("...iig->...ig", dipoles)
    return dipoles - overlaps * (own[..., None, :] + own[..., None, :, :]) / 2
