"""Parameters that give the same psi for a molecule that is turned, or listed in another order.

The networks see the nuclei only through their first layers and their envelopes.
"""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
from flax.traverse_util import flatten_dict, unflatten_dict

from nnvmc.systems.alignment import Alignment
from nnvmc.types import Params

_BY_NUCLEUS = "envelope_", "holes_"  # the parameters of the head that have a row for each


def of_pairs(alignment: Alignment) -> np.ndarray:
    """M with old = new @ M, for the features [|d|; d] of one displacement."""
    return scipy.linalg.block_diag(1, alignment.rotation)


def of_nuclei(alignment: Alignment) -> np.ndarray:
    """The same for those of all nuclei, one after another."""
    return np.kron(np.eye(len(alignment.order))[:, alignment.order], of_pairs(alignment))


def realigned(params: Params, alignment: Alignment, **inputs: Sequence[np.ndarray]) -> Params:
    """With the `head` reordered, and each named dense layer's inputs mapped block by block."""
    flat = flatten_dict(params)
    for path in (path for path in flat if path[0] == "head" and path[1].startswith(_BY_NUCLEUS)):
        flat[path] = flat[path][np.argsort(alignment.order)]
    for name, blocks in inputs.items():
        kernel = flat[name, "kernel"]
        flat[name, "kernel"] = (scipy.linalg.block_diag(*blocks) @ kernel).astype(kernel.dtype)
    return unflatten_dict(flat)
