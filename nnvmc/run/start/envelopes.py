"""Envelopes that start at the size of the orbitals which they are to become.

Pre-training moves an exponent by about 1 at most, and a 1s orbital needs its nucleus's charge.
"""

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from nnvmc.chemistry.shells import fit_exponentials
from nnvmc.engine.problem import Problem
from nnvmc.runtime import cluster
from nnvmc.types import Params
from nnvmc.vmc.pretrain import Target


def with_fitted_envelopes(problem: Problem, params: Params, target: Target) -> Params:
    """Those of any `OrbitalHead` in `params`. All is on the host; every process must call this."""
    system, flat = problem.molecule.system(float), flatten_dict(params)
    fitted = cluster.from_leader(
        lambda: list(fit_exponentials(target.orbitals, system, bool(problem.state)))
    )
    for name, by_orbital in zip(("pi", "zeta"), fitted, strict=True):
        by_column = by_orbital[:, np.ravel(target.columns)]
        ends = {(f"envelope_{spin}", name) for spin in system.spin_channels}
        for path in (path for path in flat if path[-2:] in ends):
            copies, rest = divmod(flat[path].shape[-1], by_column.shape[1])
            if flat[path].shape[:-1] == by_column.shape[:-1] and not rest:
                flat[path] = np.tile(by_column, copies).astype(problem.dtype)
    return unflatten_dict(flat)
