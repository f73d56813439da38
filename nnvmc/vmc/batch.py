"""The training step of a batch: each molecule samples and measures by itself."""

import dataclasses
from collections.abc import Callable

import jax
from jax import Array

from nnvmc.types import Params, State, System, Walkers
from nnvmc.vmc.step import Vmc


@dataclasses.dataclass(frozen=True)
class BatchVmc(Vmc):
    """Walkers are (walkers, molecules, ...), so that every device has some of each molecule's."""

    def sample(self, key: Array, state: State, system: System) -> tuple[Walkers, Array]:
        def one(key: Array, walkers: Walkers, system: System) -> tuple[Walkers, Array]:
            return Vmc.sample(self, key, state._replace(walkers=walkers), system)

        axes = jax.tree.unflatten(jax.tree.structure(state.walkers), [1, 0])
        keys = jax.random.split(key, len(system.share))
        return jax.vmap(one, (0, axes, 0), (axes, 0))(keys, state.walkers, system)

    def local_energies(self, key: Array, params: Params, system: System, r: Array) -> Array:
        return self._for_each(Vmc.local_energies, key, params, system, r)

    def local_spins(self, key: Array, params: Params, system: System, r: Array) -> Array:
        return self._for_each(Vmc.local_spins, key, params, system, r)

    def _for_each(
        self, local: Callable[..., Array], key: Array, params: Params, system: System, r: Array
    ) -> Array:
        def one(key: Array, system: System, r: Array) -> Array:
            return local(self, key, params, system, r)

        return jax.vmap(one, (0, 0, 1), 1)(jax.random.split(key, len(system.share)), system, r)
