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
from nnvmc.types import Params, System
from nnvmc.vmc.pretrain import Target

_Flat = dict[tuple[str, ...], np.ndarray]

_BLUR = 0.35  # in ln(zeta): a little over the spacing of the shared exponents


def with_fitted_envelopes(problem: Problem, params: Params, target: Target) -> Params:
    """Those of any `OrbitalHead` or `SharedEnvelopes`. On the host; every process must call it."""
    system, flat = problem.molecule.system(float), flatten_dict(params)
    fitted = cluster.from_leader(
        lambda: list(fit_exponentials(target.orbitals, system, bool(problem.state)))
    )
    pi, zeta = (x[:, target.columns] for x in fitted)  # (nuclei, determinants, electrons)
    new = _of_heads(flat, system, pi, zeta) | _of_shared(flat, pi, zeta)
    return unflatten_dict(flat | {path: x.astype(problem.dtype) for path, x in new.items()})


def _of_heads(flat: _Flat, system: System, pi: np.ndarray, zeta: np.ndarray) -> _Flat:
    new, ends = {}, {(f"envelope_{spin}", "pi") for spin in system.spin_channels}
    for path in (path for path in flat if path[-2:] in ends):
        copies, rest = divmod(flat[path].shape[-1], pi[0].size)
        if flat[path].shape[:-1] == pi.shape[:1] and not rest:
            for name, fitted in {"pi": pi, "zeta": zeta}.items():
                new[*path[:-1], name] = np.tile(fitted.reshape(len(pi), -1), copies)
    return new


def _of_shared(flat: _Flat, pi: np.ndarray, zeta: np.ndarray) -> _Flat:
    """Their nearly equal shares of the exponents become about pi exp(-zeta r)."""
    new = {}
    for path, kernel in flat.items():
        if found := re.search(r"\benvelopes/(?:up|down)_(\d+)/kernel$", "/".join(path)):
            k = int(found[1]) % pi.shape[1]
            gaps = np.log(SHARED_EXPONENTS[:, None] / zeta[:, None, k]) / _BLUR
            shares = scipy.special.softmax(-(gaps**2) / 2, 1) * len(SHARED_EXPONENTS)
            new[path] = kernel * (pi[:, None, k] * shares).reshape(kernel.shape)
    return new
