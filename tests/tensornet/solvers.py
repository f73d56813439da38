"""Small problems for the solver, also for the tests' other processes."""

import numpy as np

from nnvmc.tensornet import paths
from nnvmc.tensornet.active_space import Integrals


def random_integrals(n, seed):
    rng = np.random.default_rng(seed)
    h, factors = rng.normal(size=(n, n)), rng.normal(size=(5, n, n))
    factors += factors.swapaxes(1, 2)
    return Integrals(0.3, h + h.T, np.einsum("kpq,krs->pqrs", factors, factors) / 20)


def prepared(solver, cap=10**9):
    found = [paths.find_path(network, cap) for network in solver.networks()]
    return found, solver.compile(found)
