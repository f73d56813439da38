"""Several molecules in padded batches, which take turns. The state has walkers for each batch."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import jax
import numpy as np
from numpy.typing import DTypeLike

from nnvmc.engine import memory
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.ladder import Ladder
from nnvmc.engine.loop import Loop
from nnvmc.engine.offload import compile_training
from nnvmc.engine.packing import Batch, pack, padding_share
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import key_of, new_state, with_fresh_optimizer
from nnvmc.runtime import parallel
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.padding import Shape
from nnvmc.types import Params, State, System, Walkers
from nnvmc.vmc.batch import BatchVmc
from nnvmc.vmc.step import Vmc

_log = logging.getLogger(__name__)


def ensemble_of(
    problem: Problem, molecules: Sequence[Molecule], joined: Sequence[int] = ()
) -> Ensemble:
    if problem.settings.system.states > 1 and not molecules[1:]:
        return Ladder(problem, tuple(molecules), joined)
    return (Packed if molecules[1:] else Ensemble)(problem, tuple(molecules))


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchProblem(Problem):
    """One batch, whose `molecules` fill its places. An empty place repeats the first."""

    molecules: tuple[Molecule, ...]
    shares: tuple[float, ...]
    whole: Problem

    def host_system(self, dtype: DTypeLike) -> System:
        systems = [self.system_of(molecule, dtype) for molecule in self.molecules]
        stacked = jax.tree.map(lambda *x: np.stack(x), *systems)
        return dataclasses.replace(stacked, share=np.array(self.shares, dtype))

    @functools.cached_property
    def vmc(self) -> Vmc:
        vmc = BatchVmc(**vars(self.whole.vmc))
        return dataclasses.replace(vmc, chunking=vmc.chunking.shared_by(len(self.shares)))

    @functools.cached_property
    def param_shapes(self) -> Params:
        return self.whole.param_shapes


class Packed(Ensemble):
    """An epoch takes each batch once, in an order that depends on the seed and its number alone."""

    @functools.cached_property
    def batches(self) -> list[Batch]:
        limits = self.problem.settings.train
        return pack(
            list(map(Shape.of, self.molecules)), self._cost, limits.shapes, limits.molecules
        )

    @property
    def padding(self) -> float:
        return padding_share(map(Shape.of, self.molecules), self.batches, self._cost)

    @property
    def shapes(self) -> list[dict[str, int]]:
        """Each with its `places` in a batch, and the `molecules` that it serves."""
        served: dict[tuple[Shape, int], int] = {}
        for shape, places, members in self.batches:
            served[shape, places] = served.get((shape, places), 0) + len(members)
        return [s._asdict() | {"places": p, "molecules": n} for (s, p), n in served.items()]

    @functools.cached_property
    def members(self) -> list[Problem]:
        """Padded, so that their shapes' programs serve them."""
        shapes = {i: batch.shape for batch in self.batches for i in batch.members}
        return [
            dataclasses.replace(self.problem, molecule=molecule, padded_to=shapes[i])
            for i, molecule in enumerate(self.molecules)
        ]

    def describe(self) -> str:
        return f"{len(self.molecules)} molecules"

    def start_compiling(self) -> None:
        for batch in self.batches:
            compile_training(self.batch_problem(batch))

    def compile(self, folder: Path | None) -> "EpochLoop":
        wording = "\n  {molecules} padded to {n_up} up, {n_down} down and {n_nuclei} nuclei"
        _log.info(
            "Packing: %s in %d-step epochs, %.1f%% efficient, so %.1f%% of the modelled work is "
            "padding.%s",
            *(self.describe(), len(self.batches), 100 * (1 - self.padding), 100 * self.padding),
            "".join(map(wording.format_map, self.shapes)),
        )
        return EpochLoop(self, folder)

    def training_state(self, params: Params, walkers: Sequence[Walkers], step: int) -> State:
        stacked = []
        for batch in self.batches:
            r, step_sizes = zip(
                *(self.members[i].padded(walkers[i]) for i in _filled(batch)), strict=True
            )
            stacked.append(Walkers.of(np.stack(r, 1), np.stack(step_sizes)))
        # The optimiser's arrays are the same for every shape, so any batch can make them.
        first = new_state(key_of(self.problem.settings.run.seed), params, stacked[0], step)
        state = with_fresh_optimizer(self.batch_problem(self.batches[0]), first)
        return _with_batches(
            state, [parallel.put(x, parallel.state_sharding().walkers) for x in stacked]
        )

    def walkers(self, state: State) -> list[Walkers]:
        walkers, stacked = {}, jax.device_get(parallel.whole(state.walkers))
        for batch, (r, step_sizes) in zip(self.batches, stacked, strict=True):
            for place, i in enumerate(batch.members):
                walkers[i] = Walkers.of(self.members[i].unpadded(r[:, place]), step_sizes[place])
        return [walkers[i] for i in sorted(walkers)]

    def visits(self, step: int, metrics: np.ndarray) -> tuple[Sequence[int], np.ndarray]:
        members = self.batches[self.batch_at(step - 1)].members
        return members, metrics[:, : len(members)]

    def batch_at(self, steps_done: int) -> int:
        epoch, turn = divmod(steps_done, len(self.batches))
        return _shuffled(self.problem.settings.run.seed, epoch, len(self.batches))[turn]

    def batch_problem(self, batch: Batch) -> BatchProblem:
        whole, most = self.problem, max(len(batch.members) for batch in self.batches)
        molecules = tuple(self.molecules[i] for i in _filled(batch))
        # The same share in every batch, so that an epoch weighs all molecules alike.
        shares = tuple((place < len(batch.members)) / most for place in range(batch.places))
        fields = whole.settings, molecules[0], None, None, batch.shape, whole.programs
        return BatchProblem(*fields, molecules=molecules, shares=shares, whole=whole)

    def _cost(self, shape: Shape) -> int:
        return self.problem.settings.ansatz.work(shape.n_up + shape.n_down, shape.n_nuclei)


class EpochLoop(Loop):
    """One program for each shape."""

    def __init__(self, packed: Packed, folder: Path | None) -> None:
        self._batch_at, self._steps_done = packed.batch_at, 0
        problems = [packed.batch_problem(batch) for batch in packed.batches]
        self._loops = [compile_training(problem, folder) for problem in problems]
        pairs = zip(problems, self._loops, strict=True)
        memory.check_fits(*max(pairs, key=lambda pair: memory.footprint(*pair).temporary_bytes))

    def park(self, state: State) -> State:
        self._steps_done = int(state.step)
        return self._loops[0].park(state)

    def __call__(self, state: State) -> tuple[State, jax.Array]:
        turn, walkers = self._batch_at(self._steps_done), cast(list[Walkers], list(state.walkers))
        self._steps_done += 1
        state, metrics = self._loops[turn](state._replace(walkers=walkers[turn]))
        walkers[turn] = state.walkers
        return _with_batches(state, walkers), metrics


def _with_batches(state: State, walkers: Sequence[Walkers]) -> State:
    return state._replace(walkers=cast(Walkers, tuple(walkers)))


@functools.lru_cache(4)
def _shuffled(seed: int, epoch: int, n_batches: int) -> list[int]:
    return np.random.default_rng([seed, epoch]).permutation(n_batches).tolist()


def _filled(batch: Batch) -> tuple[int, ...]:
    return batch.members + batch.members[:1] * (batch.places - len(batch.members))
