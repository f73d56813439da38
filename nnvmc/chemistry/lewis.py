"""Whether a molecule can be drawn with an octet on every atom, formal charges allowed."""

import numpy as np
import scipy


def has_octets(bonded: np.ndarray, is_hydrogen: np.ndarray, valence_electrons: int) -> bool:
    """Given which atoms are `bonded`, (atoms, atoms). A radical may lack one electron.

    Each pair of electrons that the atoms lack must be a shared one, so the pi bonds that are
    needed must fit on the bonds, two at most on each. Carbenes and non-Kekulé molecules fail.
    """
    shells, pairs = np.where(is_hydrogen, 1, 4), np.argwhere(np.triu(bonded, 1))
    needed = (2 * shells.sum() - valence_electrons) // 2 - len(pairs)
    if needed <= 0 or not len(pairs):
        return bool(needed <= 0)
    incidence = (pairs == np.arange(len(shells))[:, None, None]).any(-1)
    room = scipy.optimize.LinearConstraint(incidence, ub=np.maximum(shells - bonded.sum(1), 0))
    most = scipy.optimize.milp(-np.ones(len(pairs)), integrality=1, bounds=(0, 2), constraints=room)
    return bool(round(-most.fun) >= needed)
