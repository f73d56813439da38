"""SchNet (Schütt et al., arXiv:1706.08566): an energy from the positions of atoms.

Each block computes m_i = sum_j w(d_ij) * (x_j W0), and then x <- x + tanh(m W1 + b1) W2 + b2. The
energy is the sum of a perceptron of each atom's x.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.ops.atom_messages import AtomFilter, atom_messages
from nnvmc.ops.filters import Matrix
from nnvmc.ops.products import product

Weights = dict[str, Any]
Messages = Callable[[AtomFilter, Array, Array, Array, float], Array]


@dataclasses.dataclass(frozen=True)
class SchNet:
    width: int
    blocks: int
    radial_functions: int
    cutoff: float  # bohr

    def init(self, rng: np.random.Generator, n_elements: int, neighbours: float) -> Weights:
        """In float32. An atom's `neighbours` are counted by their fade."""
        width = self.width

        def matrix(rows: int, columns: int, scale: float = 1.0) -> np.ndarray:
            return rng.normal(0, scale * rows**-0.5, (rows, columns))

        def block() -> Weights:
            layers = {name: matrix(width, width) for name in ("send", "first", "second")}
            biases = {
                name: np.zeros(width) for name in ("filter_bias", "first_bias", "second_bias")
            }
            hidden = matrix(self.radial_functions, width, 2.0)
            output = matrix(width, width, 1 / max(neighbours, 1))
            return layers | biases | {"filter_hidden": hidden, "filter_output": output}

        half = -(-width // 2)
        weights: Weights = {
            "embedding": rng.normal(size=(n_elements, width)),
            "blocks": [block() for _ in range(self.blocks)],
            "read_out": {"first": matrix(width, half), "first_bias": np.zeros(half)},
        }
        weights["read_out"] |= {"second": matrix(half, 1), "second_bias": np.zeros(1)}
        return jax.tree.map(np.float32, weights)

    def atom_energies(
        self,
        weights: Weights,
        species: Array,
        coords: Array,
        lists: Array,
        in_half: bool = False,
        messages: Messages = atom_messages,
    ) -> Array:
        """(N,). A species of -1 is padding. `in_half` rounds the filters' weights to 16 bits."""
        as_matrix = Matrix.in_half if in_half else Matrix
        x = jnp.asarray(weights["embedding"])[species]
        for w in weights["blocks"]:
            hidden, output = as_matrix(w["filter_hidden"]), as_matrix(w["filter_output"])
            filters = AtomFilter(hidden, w["filter_bias"], output)
            x += _perceptron(w, messages(filters, coords, _times(x, w["send"]), lists, self.cutoff))
        return jnp.where(species < 0, 0, _perceptron(weights["read_out"], x)[:, 0])


def _perceptron(w: Weights, x: Array) -> Array:
    return _times(jnp.tanh(_times(x, w["first"]) + w["first_bias"]), w["second"]) + w["second_bias"]


def _times(x: Array, matrix: Array) -> Array:
    return jnp.asarray(product(x, matrix))
