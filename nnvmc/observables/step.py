"""The devices' part: a step of the evaluation that also gives the observables' local values."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.hamiltonian import coulomb as hamiltonian
from nnvmc.hamiltonian.spin import local_spin_squared
from nnvmc.observables.forces import force_terms
from nnvmc.runtime import parallel
from nnvmc.types import Params, State, System
from nnvmc.vmc import lost_walkers
from nnvmc.vmc.step import Vmc


@dataclasses.dataclass(frozen=True)
class Observer:
    vmc: Vmc
    names: tuple[str, ...]

    def step(self, state: State, system: System) -> tuple[State, dict[str, Array]]:
        """As `Vmc.evaluate_step`, on the same random numbers. Each array is by walker."""
        state, _ = self.vmc.evaluation_move(state, system)
        spread = parallel.on_each_device(self._local_values, len(state.walkers.r), (None, None, 0))
        values = spread(state.params, system, state.walkers.r)
        return state._replace(walkers=state.walkers._replace(r=values["r"])), values

    def _local_values(self, params: Params, system: System, r: Array) -> dict[str, Array]:
        vmc, keys = self.vmc, jnp.zeros((len(r), 2), jnp.uint32)  # the Laplacian is exact
        energy = vmc.local_part(params, system, keys, r)
        values = {"kinetic": energy - jax.vmap(hamiltonian.potential_energy, (None, 0))(system, r)}
        values["energy"] = energy + vmc.non_local_part(params, system, r)
        values["r"] = lost_walkers.replaced(r, ~jnp.isfinite(values["energy"]))
        if "spin" in self.names:
            psi = vmc.sampled_psi(params, system)
            values["spin"] = vmc.chunking.map(lambda r: local_spin_squared(psi, system, r), r)
        if "forces" in self.names:
            values["forces"] = force_terms(vmc, params, system, r)
        return values
