"""Localised orbitals, by selected columns of the density matrix.

This is the method of Damle, Lin and Ying (arXiv:1408.4926), which needs no iteration.
"""

from typing import Any

import numpy as np
import scipy

from nnvmc.chemistry.gaussians import GaussianOrbitals
from nnvmc.types import System


def localising_rotation(values: np.ndarray) -> np.ndarray:
    """(orbitals, orbitals), from their `values` (sites, orbitals). Each gathers round one site."""
    chosen = scipy.linalg.qr(values.T, pivoting=True, mode="r")[1][: values.shape[1]]
    return scipy.linalg.polar(values[np.sort(chosen)].T)[0]


def localised(orbitals: GaussianOrbitals, system: System, points: Any) -> GaussianOrbitals:
    """Each spin's turned among themselves, which leaves their determinant but for its sign.

    Each new one gathers round one of the `points` (count, 3), which must cover the molecule.
    All is on the host.
    """
    old: Any = np.asarray(orbitals.coefficients)
    values, new = orbitals.functions(system, points, np) @ old, old.copy()
    for own in system.spin_channels.values():
        new[:, own] = old[:, own] @ localising_rotation(np.asarray(values[:, own]))
    return orbitals._replace(coefficients=new)
