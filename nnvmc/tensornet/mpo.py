"""The Hamiltonian as a compressed matrix product operator.

At each bond, H is a sum of products (left operator) x (the rest of a term). The matrix of their
coefficients is cut by singular values, as in Chan et al., arXiv:1605.02611. Two channels stay
whole: the terms that have not begun, and those that have ended.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from nnvmc.errors import InputError
from nnvmc.tensornet.active_space import Integrals
from nnvmc.tensornet.sites import LADDERS, PARITY, STATES

WHOLE_CHANNELS = 2
_NOT_BEGUN, _ENDED = range(WHOLE_CHANNELS)
_NEGLIGIBLE = 1e-3  # of the tolerance, for a single term

# A term's part on one site is a subset of the ladder operators, written as a bit mask.
_PARTS = np.array(
    [
        functools.reduce(np.matmul, [x for i, x in enumerate(LADDERS) if mask >> i & 1], np.eye(4))
        for mask in range(2 ** len(LADDERS))
    ]
)


class _Rests(NamedTuple):
    """The distinct rests of terms from one site on. Rest 0 is the empty one."""

    part: np.ndarray  # on this site
    following: np.ndarray  # the rest from the next site on
    is_odd: np.ndarray  # whether that one has an odd number of operators


def build_mpo(integrals: Integrals, tolerance: float, widest: int) -> list[np.ndarray]:
    """Tensors (left, out, in, right). Singular values below `tolerance`, in Ha, are dropped."""
    n_sites = len(integrals.one_body)
    operators, coefficients = _terms(integrals, _NEGLIGIBLE * tolerance)
    rests, of_terms = _rests(operators, n_sites)
    shape = WHOLE_CHANNELS, len(rests[0].part)
    pending = scipy.sparse.coo_array((coefficients, (0 * of_terms, of_terms)), shape)
    tensors, scales = [], np.ones(WHOLE_CHANNELS)
    for site in range(n_sites):
        n_rests = len(rests[site + 1].part) if site + 1 < n_sites else 1
        tensor, pending, strengths = _absorb_site(pending, rests[site], n_rests, tolerance, widest)
        # Sharing each channel's strength between its two ends keeps both of a similar size.
        tensors.append(tensor / scales[:, None, None, None] * np.sqrt(strengths))
        scales = np.sqrt(strengths)
    tensors[0][_NOT_BEGUN, :, :, _ENDED] += integrals.constant * np.eye(STATES)
    tensors[0] = tensors[0][[_NOT_BEGUN]]
    tensors[-1] = tensors[-1][..., [_ENDED]]
    return tensors


def _terms(integrals: Integrals, smallest: float) -> tuple[np.ndarray, np.ndarray]:
    """Each term's operators (terms, 4), as 4 site + ladder in rising order, and its coefficient.

    A term with two operators is filled up with one that lies on no site.
    """
    n, found = len(integrals.one_body), []

    def add(weights: np.ndarray, ladders: tuple[int, ...]) -> None:
        sites = np.argwhere(np.abs(weights) > smallest)
        codes = (4 * sites + ladders).astype(np.int16)
        pairs = itertools.combinations(codes.T, 2)
        signs = 1 - 2 * (sum(first > second for first, second in pairs) % 2)
        filled = np.pad(np.sort(codes), [(0, 0), (0, 4 - len(ladders))], constant_values=4 * n)
        found.append((filled, signs * weights[tuple(sites.T)]))

    direct = integrals.two_body.transpose(0, 2, 3, 1)  # of p+ q+ r s
    rising = np.triu(np.ones((n, n)), 1)
    same_spin = (direct - direct.swapaxes(2, 3)) * rising[:, :, None, None] * rising
    for create in (0, 2):
        add(integrals.one_body, (create, create + 1))
        add(same_spin, (create, create, create + 1, create + 1))
    add(direct, (0, 2, 3, 1))
    operators, coefficients = zip(*found, strict=True)
    return np.concatenate(operators), np.concatenate(coefficients)


def _rests(operators: np.ndarray, n_sites: int) -> tuple[list[_Rests], np.ndarray]:
    """The rests from each site on, and each whole term's place among the first."""
    rests, numbers, is_odd = [], np.zeros(len(operators), int), np.zeros(1, bool)
    for site in reversed(range(n_sites)):
        parts = np.sum((operators // 4 == site) << operators % 4, 1)
        keys, numbers = np.unique(np.append(numbers * len(_PARTS) + parts, 0), return_inverse=True)
        following, part = np.divmod(keys, len(_PARTS))
        rests.append(_Rests(part, following, is_odd[following]))
        numbers, is_odd = numbers[:-1], is_odd[following] ^ (np.bitwise_count(part) % 2 == 1)
    return rests[::-1], numbers


def _absorb_site(
    pending: scipy.sparse.coo_array, rests: _Rests, n_rests: int, tolerance: float, widest: int
) -> tuple[np.ndarray, scipy.sparse.coo_array, np.ndarray]:
    """From the coefficients (channels, rests): a site's tensor, the next ones, and their norms."""
    channels, old = pending.coords
    rows, columns = channels * len(_PARTS) + rests.part[old], rests.following[old]
    waits, ends = rows == _NOT_BEGUN * len(_PARTS), columns == 0
    is_open = ~waits & ~ends
    is_odd = np.zeros(n_rests, bool)
    is_odd[rests.following] = rests.is_odd

    left = np.zeros((WHOLE_CHANNELS, pending.shape[0] * len(_PARTS)))
    left[_NOT_BEGUN, _NOT_BEGUN * len(_PARTS)] = left[_ENDED, _ENDED * len(_PARTS)] = 1
    left[_ENDED, rows[ends]] = pending.data[ends]
    lefts, rights = list(left), [(columns[waits], pending.data[waits]), (columns[:0], np.zeros(0))]
    odd, strengths = [False] * WHOLE_CHANNELS, [1.0] * WHOLE_CHANNELS
    matrix = scipy.sparse.csr_array(
        (pending.data[is_open], (rows[is_open], columns[is_open])), (left.shape[1], n_rests)
    )
    for block_rows, block_columns in _blocks(matrix):
        u, s, v = np.linalg.svd(matrix[block_rows][:, block_columns].toarray(), False)
        for k in np.flatnonzero(s > tolerance):
            lefts.append(np.bincount(block_rows, u[:, k], left.shape[1]))
            rights.append((block_columns, s[k] * v[k]))
            odd.append(is_odd[block_columns[0]])
            strengths.append(s[k])
        if len(lefts) > widest:
            raise InputError(
                f"The Hamiltonian needs a bond of over {widest:,}, which does not fit the memory. "
                "Lower contract.active_orbitals, or raise contract.tolerance."
            )

    weights = np.reshape(lefts, (len(lefts), -1, len(_PARTS)))
    tensor = np.einsum("rlk,kpq->lpqr", weights, _PARTS, optimize=True)
    tensor[..., odd] *= PARITY[:, None]  # the later operators' Jordan-Wigner strings
    places, values = zip(*rights, strict=True)
    new = np.repeat(np.arange(len(places)), [len(x) for x in places]), np.concatenate(places)
    following = scipy.sparse.coo_array((np.concatenate(values), new), (len(lefts), n_rests))
    return tensor, following, np.array(strengths)


def _blocks(matrix: scipy.sparse.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows and columns of each independent block, which has one change of each spin's count."""
    graph = scipy.sparse.block_array([[None, matrix], [matrix.T, None]])
    labels = connected_components(graph, directed=False)[1]
    of_rows, of_columns = np.split(labels, [matrix.shape[0]])
    for label in np.intersect1d(of_rows, of_columns):
        yield np.flatnonzero(of_rows == label), np.flatnonzero(of_columns == label)
