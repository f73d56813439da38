"""Envelopes that start at the size of the orbitals which they are to become.

Pre-training moves an exponent by about 1 at most, and a 1s orbital needs its nucleus's charge.
"""

import re

import numpy as np
import scipy
from flax.traverse_util import flatten_dict, unflatten_dict

from nnvmc.chemistry.shells import fit_exponentials
from nnvmc.engine.problem import Problem
from nnvmc.layers.orbitals import SHARED_EXPONENTS
from nnvmc.runtime import cluster
from nnvmc.types import Params
from nnvmc.vmc.pretrain import Target

_BLUR = 0.35  # in ln(zeta): a little over the spacing of the shared exponents


def with_fitted_envelopes(problem: Problem, params: Params, target: Target) -> Params:
    """Those of any `OrbitalHead` or `SharedEnvelopes`. On the host; every process must call it."""
    system, flat = problem.molecule.system(float), flatten_dict(params)
    fitted = cluster.from_leader(
        lambda: list(fit_exponentials(target.orbitals, system, bool(problem.state)))
    )
    pi, zeta = (x[:, target.columns] for x in fitted)  # (nuclei, determinants, electrons)
    for name, by_column in {"pi": pi, "zeta": zeta}.items():
        by_column = by_column.reshape(len(by_column), -1)
        ends = {(f"envelope_{spin}", name) for spin in system.spin_channels}
        for path in (path for path in flat if path[-2:] in ends):
            copies, rest = divmod(flat[path].shape[-1], by_column.shape[1])
            if flat[path].shape[:-1] == by_column.shape[:-1] and not rest:
                flat[path] = np.tile(by_column, copies).astype(problem.dtype)
    for path, kernel in flat.items():
        if found := re.search(r"\benvelopes/(?:up|down)_(\d+)/kernel$", "/".join(path)):
            k = int(found[1]) % pi.shape[1]
            flat[path] = (kernel * _on_shared_exponents(pi[:, k], zeta[:, k])).astype(problem.dtype)
    return unflatten_dict(flat)


def _on_shared_exponents(pi: np.ndarray, zeta: np.ndarray) -> np.ndarray:
    """Factors (nuclei * exponents, orbitals) that turn equal shares into about pi exp(-zeta r)."""
    gaps = np.log(SHARED_EXPONENTS[:, None] / zeta[:, None]) / _BLUR
    shares = scipy.special.softmax(-(gaps**2) / 2, 1) * len(SHARED_EXPONENTS)
    return (pi[:, None] * shares).reshape(-1, pi.shape[1])
