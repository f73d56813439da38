"""A trained wave function, loaded from its work directory."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError
from nnvmc.hamiltonian.term import no_keys
from nnvmc.layers import precision
from nnvmc.run.stored import equilibrated_state
from nnvmc.runtime import parallel
from nnvmc.storage.checkpoint import Checkpoint
from nnvmc.types import Params, Psi

_WALKERS_AT_ONCE = 1024  # bounds the memory of a call, however many walkers it is given


class WaveFunction:
    """psi with fixed parameters. Positions are (walkers, electrons, 3) in bohr, spin-up first.

    Results are NumPy arrays in the run's precision, whatever JAX's global settings are.
    """

    def __init__(self, problem: Problem, checkpoint: Checkpoint) -> None:
        self._problem, self._checkpoint = problem, checkpoint
        self._seeds = np.random.default_rng(problem.settings.run.seed)
        self.molecule = problem.molecule
        self.steps = checkpoint.header.training_steps
        with problem.activated(insist=False):  # a preset matters little to a few calls
            self.params = checkpoint.archive.restore("params", problem.param_shapes)
            # On one device, so that a process of a cluster can make these calls by itself.
            vmc, system = problem.exact_vmc, jax.device_put(problem.host_system(problem.dtype))

        def local_energies(params: Params, r: jax.Array) -> jax.Array:
            return vmc.batch_energies(params, system, no_keys(r), r)

        self._psi = jax.jit(jax.vmap(lambda p, r: vmc.psi(p, system, r), (None, 0)))
        self._local_energy = jax.jit(local_energies)

    def log_psi(self, r: ArrayLike) -> Psi:
        """The sign and ln|psi|, each (walkers,). psi is not normalised."""
        return self._map(self._psi, r)

    def local_energy(self, r: ArrayLike) -> np.ndarray:
        """(H psi) / psi in hartree, (walkers,), with an exact Laplacian."""
        return self._map(self._local_energy, r)

    def sample(self, n: int, seed: int | None = None) -> np.ndarray:
        """`n` configurations from |psi|^2, each the end of its own chain; new ones on each call."""
        if not isinstance(n, int | np.integer) or n < 1:
            raise InputError(f"sample() needs a whole number of at least 1, not {n!r}.")
        seed = int(self._seeds.integers(2**32)) if seed is None else seed
        with self._precision():
            n_chains = n + -n % jax.device_count()
            state = equilibrated_state(self._problem, self._checkpoint, n_chains, seed)
            return np.asarray(parallel.whole(state.walkers.r))[:n]

    def _precision(self) -> AbstractContextManager[None]:
        return precision.scope(self._problem.settings.run.precision)

    def _map(self, function: Callable, r: Any) -> Any:
        traced = isinstance(r, jax.core.Tracer)
        r = r if traced else np.asarray(r, self._problem.dtype)
        expected = (self.molecule.n_up + self.molecule.n_down, 3)
        if r.shape[1:] != expected or not len(r):
            raise InputError(
                f"Positions have shape {r.shape}, but must be (walkers, {expected[0]}, 3) with at "
                "least one walker."
            )
        with self._precision():
            if traced:  # under the caller's own jit or grad
                return function(self.params, r.astype(self._problem.dtype))
            starts = range(0, len(r), _WALKERS_AT_ONCE)
            parts = [function(self.params, r[i : i + _WALKERS_AT_ONCE]) for i in starts]
            return jax.tree.map(lambda *x: np.concatenate(x), *parts)
