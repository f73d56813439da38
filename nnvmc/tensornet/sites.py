"""The chain's sites: one for each active orbital, in the state 2 n_up + n_down.

A configuration stands for its creation operators in the order 0 up, 0 down, 1 up, and so on.
"""

import numpy as np

STATES = 4
ELECTRONS = np.array([divmod(state, 2) for state in range(STATES)])
"""(states, spins)."""

PARITY = (-1.0) ** ELECTRONS.sum(1)
_RAISE = np.array([[0.0, 0.0], [1.0, 0.0]])
_UP, _DOWN = np.kron(_RAISE, np.eye(2)), np.kron(np.diag([1.0, -1.0]), _RAISE)
LADDERS = _UP, _UP.T, _DOWN, _DOWN.T
"""Within a site: create up, destroy up, create down, destroy down."""


def spin_ordering_signs(configurations: np.ndarray) -> np.ndarray:
    """The sign of moving all up operators before the down ones, for (configurations, sites)."""
    up, down = np.moveaxis(ELECTRONS[configurations], -1, 0)
    return 1 - 2 * (np.sum(up * (np.cumsum(down, 1) - down), 1) % 2)
