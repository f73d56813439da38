"""The masses of nuclei, and their motions apart from those of the rigid molecule."""

from collections.abc import Sequence

import numpy as np
import scipy

_ELECTRON_MASSES_PER_DALTON = 1822.888486209
# bohr from an axis. Noise bends a linear molecule a little, which must not cost it a vibration.
_STRAIGHT = 0.05


def masses_of(symbols: Sequence[str]) -> np.ndarray:
    """Of each element's most common isotope, in electron masses."""
    from ase.data import atomic_masses_common, atomic_numbers

    return _ELECTRON_MASSES_PER_DALTON * atomic_masses_common[[atomic_numbers[x] for x in symbols]]


def internal_motions(coords: np.ndarray, masses: np.ndarray | None = None) -> np.ndarray:
    """Orthonormal rows (3N - 6 or 3N - 5, 3N) that carry no momentum and no angular momentum."""
    masses = np.ones(len(coords)) if masses is None else masses / masses.mean()
    centred = coords - coords.mean(0)
    turns = [np.cross(axis, centred) for axis in np.linalg.svd(centred)[2]]
    rigid = [np.broadcast_to(axis, coords.shape) for axis in np.eye(3)]
    rigid += [x for x in turns if np.linalg.norm(x, axis=1).max() > _STRAIGHT]
    return scipy.linalg.null_space([(masses[:, None] * x).ravel() for x in rigid]).T
