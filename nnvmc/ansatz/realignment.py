"""Parameters that give the same psi for a molecule that is turned, or listed in another order.

The networks see the nuclei only through their first layers and their envelopes.
"""

from collections.abc import Sequence

import jax
import numpy as np
import scipy.linalg

from nnvmc.systems.alignment import Alignment
from nnvmc.types import Params


def of_pairs(alignment: Alignment) -> np.ndarray:
    """M with old = new @ M, for the features [|d|; d] of one displacement."""
    return scipy.linalg.block_diag(1, alignment.rotation)


def of_nuclei(alignment: Alignment) -> np.ndarray:
    """The same for those of all nuclei, one after another."""
    return np.kron(np.eye(len(alignment.order))[:, alignment.order], of_pairs(alignment))


def realigned(params: Params, alignment: Alignment, **inputs: Sequence[np.ndarray]) -> Params:
    """With the `head` reordered, and each named dense layer's inputs mapped block by block."""
    head = dict(params["head"])
    for name in (name for name in head if name.startswith("envelope_")):
        head[name] = jax.tree.map(lambda x: x[np.argsort(alignment.order)], head[name])
    layers = {}
    for name, blocks in inputs.items():
        kernel = params[name]["kernel"]
        mapped = scipy.linalg.block_diag(*blocks) @ kernel
        layers[name] = params[name] | {"kernel": mapped.astype(kernel.dtype)}
    return params | layers | {"head": head}
