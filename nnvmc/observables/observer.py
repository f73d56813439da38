"""The observables of one evaluation: their step on the devices, and their sums on the host."""

import importlib
from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.hamiltonian.operator import Operator
from nnvmc.hamiltonian.term import no_keys
from nnvmc.observables.observable import Observable
from nnvmc.observables.own import Own
from nnvmc.runtime import parallel
from nnvmc.systems.molecule import Molecule
from nnvmc.types import Arrays, Params, State, System
from nnvmc.vmc import lost_walkers
from nnvmc.vmc.step import Vmc


class Observer:
    """A molecule's virial comes with any of the `names`, since it costs nothing more."""

    def __init__(
        self,
        molecule: Molecule,
        names: Sequence[str],
        basis: str | None,
        own: Mapping[str, Operator],
    ) -> None:
        def made(name: str) -> Observable:
            if name in own:
                return Own(molecule, name, own[name])
            cls = getattr(importlib.import_module(f"{__package__}.{name}"), name.title())
            return cls(molecule, basis) if name == "orbitals" else cls(molecule)

        names = ("virial", *names) if names and not molecule.lattice else names
        self.observables = {name: made(name) for name in names}

    def step(self, vmc: Vmc, state: State, system: System) -> tuple[State, dict[str, Array]]:
        """As `Vmc.evaluate_step`, on the same random numbers. Each array is by walker."""

        def on_device(params: Params, system: System, r: Array) -> dict[str, Array]:
            energy, parts = vmc.energy_parts(params, system, no_keys(r), r)
            own = {
                name: x.on_device(vmc, params, system, r) for name, x in self.observables.items()
            }
            r = lost_walkers.replaced(r, ~jnp.isfinite(energy))
            values = {"energy": energy, "kinetic": parts["kinetic"], "r": r}
            return values | {name: x for name, x in own.items() if x is not None}

        state, _ = vmc.evaluation_move(state, system)
        spread = parallel.on_each_device(on_device, len(state.walkers.r), (None, None, 0))
        values = spread(state.params, system, state.walkers.r)
        return state._replace(walkers=state.walkers._replace(r=values["r"])), values

    def add(self, step: Arrays) -> None:
        with np.errstate(invalid="ignore"):  # the sums leave out what is not finite
            for observable in self.observables.values():
                observable.sums.add(observable.local(step))

    def figures(self) -> dict[str, object]:
        return {k: x for one in self.observables.values() for k, x in one.figures().items()}
