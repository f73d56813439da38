"""A state's leading determinants, for the real-space code."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnvmc.chemistry import hartree_fock
from nnvmc.chemistry.baseline import Baseline
from nnvmc.systems.molecule import Molecule
from nnvmc.tensornet.active_space import Orbitals
from nnvmc.tensornet.chain import right_orthonormal
from nnvmc.tensornet.sites import ELECTRONS, STATES, spin_ordering_signs

if TYPE_CHECKING:
    from pyscf.gto import Mole

_NARROWEST_BEAM = 4096
_NEGLIGIBLE = 1e-5  # amplitude
_PAIRS_AT_ONCE = 8192


def leading_configurations(
    chain: Sequence[np.ndarray], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` configurations (count, sites), the heaviest first, and their amplitudes.

    A beam search keeps the heaviest beginnings, whose weights bound those of all that follows. So
    it misses no configuration that weighs more than one over the beam's width.
    """
    width = max(_NARROWEST_BEAM, 8 * count)
    configurations, vectors = np.zeros((1, 0), int), np.ones((1, 1))
    for tensor in right_orthonormal(chain):
        vectors = np.tensordot(vectors, tensor, 1).reshape(-1, tensor.shape[2])
        kept = np.argsort(-np.sum(vectors**2, 1), kind="stable")[:width]
        configurations = np.column_stack([configurations[kept // STATES], kept % STATES])
        vectors = vectors[kept]
    amplitudes = vectors[:count, 0]
    kept = np.abs(amplitudes) > _NEGLIGIBLE * np.abs(amplitudes[0])
    return configurations[:count][kept], amplitudes[kept]


def expansion_energy(
    configurations: np.ndarray, amplitudes: np.ndarray, mpo: Sequence[np.ndarray]
) -> float:
    """The energy of these configurations alone, in hartree."""
    occupied = ELECTRONS[configurations].reshape(len(configurations), -1)
    pairs = np.argwhere(occupied @ (1 - occupied).T <= 2)  # H moves at most two electrons
    total = 0.0
    for bras, kets in (x.T for x in np.array_split(pairs, -(-len(pairs) // _PAIRS_AT_ONCE))):
        left = (amplitudes[bras] * amplitudes[kets])[:, None]
        for states, operator in zip(configurations.T, mpo, strict=True):
            left, before = np.zeros((len(left), operator.shape[3])), left
            for bra, ket in np.ndindex(STATES, STATES):
                chosen = (states[bras] == bra) & (states[kets] == ket)
                left[chosen] = before[chosen] @ operator[:, bra, ket]
        total += left.sum()
    return float(total / (amplitudes @ amplitudes))


def as_baseline(
    molecule: Molecule,
    mole: "Mole",
    orbitals: Orbitals,
    configurations: np.ndarray,
    amplitudes: np.ndarray,
) -> Baseline:
    n_core, count = orbitals.core.shape[1], len(configurations)
    filled = np.concatenate([np.ones((count, n_core, 2), int), ELECTRONS[configurations]], 1)
    strings = [np.nonzero(filled[..., spin])[1].reshape(count, -1) for spin in (0, 1)]
    occupied = dict(zip(hartree_fock.majority_first(molecule), strings, strict=True))
    gaussians = hartree_fock.cartesian_orbitals(mole, np.hstack([orbitals.core, orbitals.active]))
    weights = amplitudes * spin_ordering_signs(configurations)
    return Baseline.create(molecule.system(float), gaussians, occupied, weights)
