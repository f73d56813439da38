"""A large molecule's start. A small one's training soon makes up for what this avoids."""

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from nnvmc.types import Params, System

_MOST_ELECTRONS_OF_A_SMALL_MOLECULE = 14
# Adam spends most of its steps on undoing a random read-out of full size, and ends ten times
# farther from its target.
_FAINT = 0.1
# Pre-training does not see Padé's factor, whose N^2 long tails would inflate the fitted density.
_LONGEST_RANGE = 0.5  # bohr


def tempered(system: System, params: Params) -> Params:
    """With a faint read-out in any `OrbitalHead`, and a short range in any `PadeJastrow`."""
    if system.cell is not None or system.n_electrons <= _MOST_ELECTRONS_OF_A_SMALL_MOLECULE:
        return params
    flat = flatten_dict(params)
    for (*module, name), x in list(flat.items()):
        if name in ("alpha_same", "alpha_opposite"):
            flat[*module, name] = np.minimum(x, _LONGEST_RANGE)
        elif name == "kernel" and module and (*module[:-1], f"envelope_{module[-1]}", "pi") in flat:
            flat[*module, name] = _FAINT * x
    return unflatten_dict(flat)
