"""A matrix product state, optimised one site at a time (White, arXiv:cond-mat/0508709).

Each state of a bond is labelled with the electrons of each spin to its left, and a tensor's entries
are zero unless their labels add up. So both counts are conserved exactly. All tensors are padded to
one shape, so that two programs serve every site.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.stages import Compiled

from nnvmc.tensornet.davidson import MOST_VECTORS, lowest_eigenvector
from nnvmc.tensornet.mpo import WHOLE_CHANNELS
from nnvmc.tensornet.paths import BYTES, Network, Path
from nnvmc.tensornet.sites import ELECTRONS, STATES
from nnvmc.tensornet.slices import contract_along

_FIRST_NOISE, _NOISE_DECAY = 1e-2, 0.3  # from one sweep to the next


class Mps(NamedTuple):
    """Between sweeps, all tensors but the first are right-orthonormal."""

    tensors: np.ndarray  # (sites, bond, states, bond)
    labels: np.ndarray  # (sites + 1, bond, spins); NaN for padding

    def mirrored(self) -> "Mps":
        return Mps(self.tensors[::-1].swapaxes(1, 3), self.labels[-1, 0] - self.labels[::-1])


@dataclasses.dataclass(frozen=True)
class Dmrg:
    mpo: Sequence[np.ndarray]
    start: np.ndarray  # a configuration
    largest_bond: int
    seed: int

    default_steps: ClassVar[int] = 40
    steps_to_settle: ClassVar[int] = 2

    @property
    def bond(self) -> int:
        return min(self.largest_bond, STATES ** (len(self.mpo) // 2))

    @property
    def resident_bytes(self) -> int:
        """Of the operator in both directions, the environments and Davidson's vectors."""
        site = 2 * (STATES * self._channels) ** 2 + self.bond**2 * self._channels
        return BYTES * ((len(self.mpo) + 1) * site + 2 * MOST_VECTORS * STATES * self.bond**2)

    def networks(self) -> list[Network]:
        """Bonds are a to e, a site's states p to s, and the operator's bonds u to w."""
        kinds = {"abcde": self.bond, "pqrs": STATES, "uvw": self._channels}
        sizes = {index: size for indices, size in kinds.items() for index in indices}
        equations = {
            "Hamiltonian": "auc cqd upqv bvd>apb",
            "environment": "auc cqd upqv apb>bvd",
            "perturbation": "auc cqd upqv esd wrsv bwe>apbr",
        }
        found = []
        for name, equation in equations.items():
            inputs, output = equation.split(">")
            used = {index: size for index, size in sizes.items() if index in inputs}
            found.append(Network(name, tuple(map(tuple, inputs.split())), tuple(output), used))
        return found

    def compile(self, paths: Sequence[Path]) -> list[Compiled]:
        environment, operator = self._edge, self._operators[0][0]
        site = jax.ShapeDtypeStruct((self.bond, STATES, self.bond), np.float64)
        optimise = jax.jit(functools.partial(_optimise, paths[0], paths[2]))
        grow = jax.jit(functools.partial(contract_along, paths[1]))
        return [
            optimise.lower(environment, site, operator, environment, site).compile(),
            grow.lower(environment, site, operator, site).compile(),
        ]

    def initial(self) -> Mps:
        n_sites = len(self.start)
        tensors = np.zeros((n_sites, self.bond, STATES, self.bond))
        tensors[range(n_sites), 0, self.start, 0] = 1
        labels = np.full((n_sites + 1, self.bond, 2), np.nan)
        labels[:, 0] = np.cumsum([(0, 0), *ELECTRONS[self.start]], 0)
        return Mps(tensors, labels)

    def step(self, programs: Sequence[Compiled], state: Mps, number: int) -> tuple[Mps, float]:
        """One sweep there and back, and the energy of the state that it leaves."""
        grow, rng = programs[1], np.random.default_rng([self.seed, number])
        noise = _FIRST_NOISE * _NOISE_DECAY**number
        behind: list[Array | np.ndarray] = [self._edge]
        for tensor, operator in zip(
            state.mirrored().tensors[:-1], self._operators[1], strict=False
        ):
            behind.append(grow(behind[-1], tensor, operator, tensor))
        for operators in self._operators:
            state, behind = _pass(programs, operators, state, behind, noise, rng)
            state = state.mirrored()
        centre = state.mirrored().tensors[-1]
        return state, float(grow(behind[-1], centre, self._operators[1][-1], centre)[0, 0, 0])

    def as_chain(self, state: Mps) -> list[np.ndarray]:
        used = np.isfinite(state.labels[..., 0])
        return [x[used[k]][..., used[k + 1]] for k, x in enumerate(state.tensors)]

    @property
    def _channels(self) -> int:
        return max(len(x) for x in self.mpo)

    @functools.cached_property
    def _edge(self) -> np.ndarray:
        edge = np.zeros((self.bond, self._channels, self.bond))
        edge[0, 0, 0] = 1
        return edge

    @functools.cached_property
    def _operators(self) -> tuple[list[Array], list[Array]]:
        """Padded, as they are and mirrored."""
        gaps = (self._channels - np.array([x.shape[0], x.shape[3]]) for x in self.mpo)
        padded = [
            np.pad(x, [(0, left), (0, 0), (0, 0), (0, right)])
            for x, (left, right) in zip(self.mpo, gaps, strict=True)
        ]
        return jax.device_put((padded, [x.swapaxes(0, 3) for x in reversed(padded)]))


def _optimise(
    hamiltonian: Path,
    perturbation: Path,
    left: Array,
    tensor: Array,
    operator: Array,
    right: Array,
    allowed: Array,
) -> tuple[Array, Array]:
    """The site's best tensor, and the density matrix of the states that H leads to from it."""

    def apply(x: Array) -> Array:
        return allowed * contract_along(hamiltonian, left, x, operator, right)

    diagonal = jnp.einsum("aua,uppv,bvb->apb", left, operator, right)
    best = lowest_eigenvector(apply, diagonal, allowed * tensor)
    crossing = operator * (jnp.arange(len(operator)) >= WHOLE_CHANNELS)
    return best, contract_along(perturbation, left, best, crossing, best, crossing, left)


def _pass(
    programs: Sequence[Compiled],
    operators: Sequence[Array],
    state: Mps,
    ahead: list[Array | np.ndarray],
    noise: float,
    rng: np.random.Generator,
) -> tuple[Mps, list[Array | np.ndarray]]:
    """From left to right. It uses up the environments `ahead`, and returns those that it made."""
    (optimise, grow), (tensors, labels) = programs, map(np.copy, state)
    behind = [ahead[0]]
    for site, operator in enumerate(operators[:-1]):
        rows = labels[site][:, None] + ELECTRONS
        allowed = np.all(rows[:, :, None] == labels[site + 1], -1).astype(float)
        # A random part lets the state leave the symmetry that it started in.
        start = tensors[site] + noise * rng.normal(size=allowed.shape) / allowed.sum() ** 0.5
        found = optimise(behind[-1], start, operator, ahead.pop(), allowed)
        best, reached = (x.reshape(rows[..., 0].size, -1) for x in jax.device_get(found))

        missing = labels[-1, 0] - rows
        can_finish = np.all((missing >= 0) & (missing < len(operators) - site), -1)
        rows = np.where(can_finish[..., None], rows, np.nan).reshape(-1, 2)
        basis, labels[site + 1] = _heaviest_states(best @ best.T + noise * reached, rows)
        tensors[site] = kept = basis.reshape(allowed.shape)
        centre = np.tensordot(basis.T @ best, tensors[site + 1], 1)
        tensors[site + 1] = centre / np.linalg.norm(centre)
        behind.append(grow(behind[-1], kept, operator, kept))
    return Mps(tensors, labels), behind


def _heaviest_states(density: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A bond's worth of eigenvectors (rows, bond), each within one label, and their labels."""
    bond, found = len(density) // STATES, []
    for label in np.unique(labels[np.isfinite(labels[:, 0])], axis=0):
        rows = np.flatnonzero(np.all(labels == label, 1))
        weights, vectors = np.linalg.eigh(density[np.ix_(rows, rows)])
        found += [(w, v, rows, label) for w, v in zip(weights, vectors.T, strict=True)]
    basis, kept = np.zeros((len(density), bond)), np.full((bond, 2), np.nan)
    for column, (_, vector, rows, label) in enumerate(sorted(found, key=lambda x: -x[0])[:bond]):
        basis[rows, column], kept[column] = vector, label
    return basis, kept
