"""What a run trains: members, each with walkers of its own."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nnvmc.chemistry.baseline import Baseline
from nnvmc.engine import memory
from nnvmc.engine.list_growth import with_growing_lists
from nnvmc.engine.loop import Loop
from nnvmc.engine.offload import compile_training
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import key_of, new_state, with_fresh_optimizer
from nnvmc.runtime import parallel
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.builtin import display_name
from nnvmc.systems.molecule import Molecule
from nnvmc.types import Params, State, Walkers
from nnvmc.vmc.step import Metrics


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """One molecule, which is neither padded nor mapped. Subclasses lay several out."""

    problem: Problem  # the first molecule's, which has the settings and the model of all
    molecules: tuple[Molecule, ...]

    @functools.cached_property
    def members(self) -> list[Problem]:
        """Each by itself, as burn-in and evaluation take it."""
        return [self.problem]

    @property
    def is_single(self) -> bool:
        return len(self.molecules) == 1

    @property
    def owners(self) -> list[Problem]:
        """Those that have parameters of their own."""
        return [self.problem]

    @property
    def param_shapes(self) -> Params:
        return self.of_all([x.param_shapes for x in self.owners])

    @property
    def baseline(self) -> object:
        return self.of_all([x.baseline for x in self.owners])

    def with_baselines(self, baselines: Sequence[Baseline]) -> "Ensemble":
        """Given each owner's."""
        problem = dataclasses.replace(self.problem, given_baseline=baselines[0])
        return dataclasses.replace(self, problem=problem)

    def of_all(self, each: Sequence[Any]) -> Any:
        """The run's parameters, or the like, from each owner's."""
        return each[0]

    def of_member(self, tree: Any, index: int) -> Any:
        """The inverse."""
        return tree

    def folder(self, index: int) -> Workdir:
        """Where a member keeps its history and its result."""
        return self.problem.workdir if self.is_single else self.problem.workdir.of_system(index)

    def subject(self, index: int) -> str:
        """What tells a member's messages from the others'."""
        return "" if self.is_single else f"{index} {display_name(self.molecules[index])}"

    def seed(self, seed: int, index: int) -> int:
        return seed if self.is_single else member_seed(seed, index)

    def key(self, index: int) -> np.ndarray:
        return key_of(self.seed(self.problem.settings.run.seed, index))

    def describe(self) -> str:
        (molecule,) = self.molecules
        return f"{display_name(molecule)}, {molecule.n_up} up and {molecule.n_down} down electrons"

    def start_compiling(self) -> None:
        """So that `compile` has less to wait for."""
        compile_training(self.problem)

    def compile(self, folder: Path | None) -> Loop:
        """The training loop, if it fits in memory. `folder` takes any file of its own."""

        def checked(problem: Problem) -> Loop:
            loop = compile_training(problem, folder)
            memory.check_fits(problem, loop)
            return loop

        return with_growing_lists(self.problem, checked)

    def member_state(self, index: int, params: Params, walkers: Walkers) -> State:
        own = self.of_member(params, index)
        return new_state(self.key(index), own, self.members[index].padded(walkers))

    def training_state(self, params: Params, walkers: Sequence[Walkers], step: int) -> State:
        """On the devices and with a fresh optimiser, from each member's walkers on the host."""
        state = new_state(key_of(self.problem.settings.run.seed), params, walkers[0], step)
        return with_fresh_optimizer(self.problem, state)

    def walkers(self, state: State) -> list[Walkers]:
        """The inverse. Every process must call this, unless the state is `parallel.whole`."""
        return [jax.device_get(parallel.whole(state.walkers))]

    def visits(self, step: int, metrics: np.ndarray) -> tuple[Sequence[int], np.ndarray]:
        """The members that a step took, and its output as (metrics, those members)."""
        return [0], metrics[:, None]

    def summary(self, columns: np.ndarray) -> Metrics:
        """The run's own row, from those of `visits`."""
        return Metrics(*columns.mean(1).tolist())

    def describe_energies(self, energies: Sequence[float]) -> str:
        return f"mean of all molecules {np.mean(energies):.4f} Ha"


def member_seed(seed: int, index: int) -> int:
    """Molecules draw different numbers, so that the errors of their energies are independent."""
    return int(np.random.SeedSequence([seed, index]).generate_state(1)[0])
