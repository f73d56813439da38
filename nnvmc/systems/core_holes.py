"""The hole that a repulsive pseudopotential makes in its valence orbitals.

Sodium's orbital falls to a twentieth of its peak at the nucleus, and one sample in 100,000 lies
within 0.4 bohr. A network that has to make that hole itself continues the slope that it sees
outside, and passes through zero. So the hole is built in, as a positive factor. Where it is
wide, its depth is fixed: orbitals that may each fill it in bring the node back.
"""

import numpy as np
import scipy.linalg

_RADII = np.linspace(0, 20, 4001)[1:]  # bohr


def fit_hole(charge: float, terms: np.ndarray) -> tuple[float, float]:
    """A and b of the factor exp(-A exp(-b r^2)), from the local and the s channel's `terms`.

    It follows the lowest s orbital of one electron in that potential, inside the orbital's peak.
    """
    c, n, a = terms.reshape(-1, 3).T[..., None]
    potential = np.sum(c * _RADII**n * np.exp(-a * _RADII**2), 0) - charge / _RADII
    stiffness = _RADII[0] ** -2
    couplings = np.full(len(_RADII) - 1, -stiffness / 2)
    _, u = scipy.linalg.eigh_tridiagonal(potential + stiffness, couplings, False, "i", (0, 0))
    orbital = np.abs(u[:, 0]) / _RADII
    depths = np.log(orbital.max() / orbital[: orbital.argmax() + 1])
    return float(depths[0]), float(_RADII[np.argmax(depths <= depths[0] / np.e)] ** -2)
