"""A matrix product state on the host, as a list of tensors (left, states, right)."""

from collections.abc import Sequence

import numpy as np

from nnvmc.tensornet.sites import STATES

_NEGLIGIBLE = 1e-8  # singular value
_WIDEST = 256


def right_orthonormal(chain: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The same state, with its norm in the first tensor."""
    tensors = list(chain)
    for site in range(len(tensors) - 1, 0, -1):
        q, r = np.linalg.qr(tensors[site].reshape(len(tensors[site]), -1).T)
        tensors[site] = q.T.reshape(-1, *tensors[site].shape[1:])
        tensors[site - 1] = tensors[site - 1] @ r.T
    return tensors


def apply_row(chain: Sequence[np.ndarray], gates: dict[int, np.ndarray]) -> list[np.ndarray]:
    """Apply gates (out, out, in, in), each at its left site. Weight that is cut off stays lost."""
    tensors = right_orthonormal(chain)
    for site in range(len(tensors) - 1):
        pair = np.tensordot(tensors[site], tensors[site + 1], 1)
        if site in gates:
            pair = np.einsum("pqrs,arsb->apqb", gates[site], pair, optimize=True)
        u, s, v = np.linalg.svd(pair.reshape(len(pair) * STATES, -1), False)
        bond = min(_WIDEST, int(np.sum(s > _NEGLIGIBLE)))
        tensors[site] = u[:, :bond].reshape(-1, STATES, bond)
        tensors[site + 1] = (s[:bond, None] * v[:bond]).reshape(bond, STATES, -1)
    return tensors


def expectation(chain: Sequence[np.ndarray], mpo: Sequence[np.ndarray]) -> float:
    """<chain| mpo |chain>, by NumPy alone."""
    left = np.ones((1, 1, 1))
    for tensor, operator in zip(chain, mpo, strict=True):
        applied = np.tensordot(np.tensordot(left, tensor, 1), operator, ((1, 2), (0, 2)))
        left = np.tensordot(tensor, applied, ((0, 1), (0, 2))).swapaxes(1, 2)
    return left.item()
