"""A brick wall of gates that conserve the electrons of each spin, optimised by L-BFGS.

A gate acts on two neighbouring sites. It is a product of plane rotations, one for each pair of
their states with the same counts, and so can be any real rotation that conserves them.
"""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.optimize
from jax import Array
from jax.stages import Compiled

from nnvmc.tensornet import chain
from nnvmc.tensornet.paths import BYTES, Network, Path
from nnvmc.tensornet.sites import ELECTRONS, STATES
from nnvmc.tensornet.slices import contract_along

_COUNTS = (ELECTRONS[:, None] + ELECTRONS).reshape(-1, 2).tolist()
_PLANES = [
    (i, j) for i, j in itertools.combinations(range(STATES**2), 2) if _COUNTS[i] == _COUNTS[j]
]
_FIRST_ANGLES = 0.1  # their spread; at zero, many would have no gradient
_LBFGS = optax.scale_by_lbfgs(memory_size=40)


class Angles(NamedTuple):
    angles: np.ndarray  # (gates * planes,)
    energy: np.ndarray  # NaN until it is known
    gradient: np.ndarray
    memory: optax.ScaleByLBFGSState


@dataclasses.dataclass(frozen=True)
class Circuit:
    mpo: Sequence[np.ndarray]
    start: np.ndarray  # a configuration
    layers: int  # each has a row of gates on the even bonds, and then one on the odd
    seed: int

    default_steps: ClassVar[int] = 2000
    steps_to_settle: ClassVar[int] = 50

    @property
    def resident_bytes(self) -> int:
        return BYTES * sum(x.size for x in self.mpo)

    def networks(self) -> list[Network]:
        """<start| U^T H U |start>, listed site by site, which is a good order for a long chain."""
        inputs = tuple(indices for indices, _ in self._layout)
        sizes = {index: STATES for indices in inputs for index in indices}
        sizes |= {f"bond {site}": len(x) for site, x in enumerate(self.mpo) if site}
        return [Network("energy", inputs, (), sizes, differentiated=True)]

    def compile(self, paths: Sequence[Path]) -> list[Compiled]:
        def energy(angles: Array, operators: list[Array]) -> Array:
            arrays: dict[str, Array | list[Array]] = {"gate": _gates(angles), "operator": operators}
            arrays["start"] = jnp.eye(STATES)[self.start]
            return contract_along(paths[0], *(arrays[kind][k] for _, (kind, k) in self._layout))

        angles = self.initial().angles
        return [jax.jit(jax.value_and_grad(energy)).lower(angles, self._operators).compile()]

    def initial(self) -> Angles:
        size = sum(map(len, self._rows)) * len(_PLANES)
        angles = _FIRST_ANGLES * np.random.default_rng(self.seed).normal(size=size)
        return Angles(angles, np.array(np.nan), np.zeros(size), _LBFGS.init(angles))

    def step(
        self, programs: Sequence[Compiled], state: Angles, number: int
    ) -> tuple[Angles, float]:
        """One iteration, which mostly takes one contraction with its gradient."""
        known: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

        def at(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if angles.tobytes() not in known:
                known[angles.tobytes()] = jax.device_get(programs[0](angles, self._operators))
            return known[angles.tobytes()]

        angles, energy, gradient, memory = state
        if np.isnan(energy):
            energy, gradient = at(angles)
        uphill, memory = _uphill(gradient, memory, angles)
        direction = -np.asarray(uphill)
        with warnings.catch_warnings(action="ignore"):  # of a failure, which is handled below
            length = scipy.optimize.line_search(
                lambda x: at(x)[0], lambda x: at(x)[1], angles, direction, gradient, energy
            )[0]
        if length is None:
            return Angles(angles, energy, gradient, _LBFGS.init(angles)), float(energy)
        angles = angles + length * direction
        energy, gradient = at(angles)
        return Angles(angles, energy, gradient, memory), float(energy)

    def as_chain(self, state: Angles) -> list[np.ndarray]:
        gates = iter(np.asarray(jax.jit(_gates)(state.angles)))
        tensors = list(np.eye(STATES)[self.start][:, None, :, None])
        for row in self._rows:
            tensors = chain.apply_row(tensors, {site: next(gates) for site in row})
        return tensors

    @property
    def _rows(self) -> list[range]:
        return [range(row % 2, len(self.start) - 1, 2) for row in range(2 * self.layers)]

    @functools.cached_property
    def _operators(self) -> list[Array]:
        """Without the two outer bonds."""
        operators = list(self.mpo)
        operators[0] = operators[0][0]
        operators[-1] = operators[-1][..., 0]
        return jax.device_put(operators)

    @functools.cached_property
    def _layout(self) -> list[tuple[tuple[str, ...], tuple[str, int]]]:
        """Each tensor's indices, with its kind and its number among that kind."""
        n_sites, sides = len(self.start), ("ket", "bra")
        placed: list[tuple] = []  # each with the key that sorts it
        depths = [0] * n_sites

        def wire(side: str, site: int, later: int = 0) -> str:
            return f"{side} {site} {depths[site] + later}"

        for site, side in itertools.product(range(n_sites), sides):
            placed.append(((site - 1, 0), (wire(side, site),), ("start", site)))
        for number, site in enumerate(itertools.chain(*self._rows)):
            for side in sides:
                wires = tuple(wire(side, site + k, later) for later in (1, 0) for k in (0, 1))
                placed.append(((site, 1), wires, ("gate", number)))
            depths[site : site + 2] = depths[site] + 1, depths[site + 1] + 1
        for site in range(n_sites):
            left, right = ([f"bond {k}"] * (0 < k < n_sites) for k in (site, site + 1))
            wires = (*left, wire("bra", site), wire("ket", site), *right)
            placed.append(((site, 2), wires, ("operator", site)))
        return [entry[1:] for entry in sorted(placed, key=lambda entry: entry[0])]


_uphill = jax.jit(_LBFGS.update)


def _gates(angles: Array) -> Array:
    """(gates, out, out, in, in)."""
    turns, identity = np.zeros((len(_PLANES), STATES**2, STATES**2)), np.eye(STATES**2)
    for turn, (i, j) in zip(turns, _PLANES, strict=True):
        turn[i, j], turn[j, i] = -1, 1
    angles = angles.reshape(-1, len(_PLANES), 1, 1)
    rotations = identity + jnp.sin(angles) * turns + (1 - jnp.cos(angles)) * (turns @ turns)
    return functools.reduce(jnp.matmul, jnp.unstack(rotations, axis=1)).reshape(-1, *[STATES] * 4)
