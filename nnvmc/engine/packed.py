"""How a run's molecules are laid out in batches, and when each batch has its turn."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from nnvmc.engine.packing import Batch, pack, padding_share
from nnvmc.engine.problem import Problem
from nnvmc.runtime import parallel
from nnvmc.systems.builtin import display_name
from nnvmc.systems.padding import Shape
from nnvmc.types import Params, System, Walkers
from nnvmc.vmc.batch import BatchVmc
from nnvmc.vmc.step import Vmc


@dataclasses.dataclass(frozen=True)
class BatchProblem(Problem):
    """One batch, whose `molecules` fill its places. An empty place repeats the first."""

    shares: tuple[float, ...] = ()
    whole: Any = None  # the run's own problem

    def host_system(self, dtype: DTypeLike) -> System:
        systems = [self._system_of(molecule, dtype) for molecule in self.molecules]
        stacked = jax.tree.map(lambda *x: np.stack(x), *systems)
        return dataclasses.replace(stacked, share=np.array(self.shares, dtype))

    @functools.cached_property
    def vmc(self) -> Vmc:
        vmc = self.whole.vmc
        return BatchVmc(**vars(vmc) | {"chunking": vmc.chunking.shared_by(len(self.shares))})

    @functools.cached_property
    def param_shapes(self) -> Params:
        return self.whole.param_shapes


class Plan:
    """An epoch takes each batch once, in an order that depends on the seed and its number alone."""

    def __init__(self, problem: Problem) -> None:
        self.problem, settings = problem, problem.settings
        sizes = [Shape.of(molecule) for molecule in problem.molecules]

        def cost(shape: Shape) -> int:
            return settings.ansatz.work(shape.n_up + shape.n_down, shape.n_nuclei)

        self.batches = pack(sizes, cost, settings.train.shapes, settings.train.molecules)
        self.padding = padding_share(sizes, self.batches, cost)
        self.names = [f"{i} {display_name(m)}" for i, m in enumerate(problem.molecules)]
        self._shapes = {i: batch.shape for batch in self.batches for i in batch.members}
        self._order = functools.lru_cache(4)(self._shuffled)

    @property
    def shapes(self) -> list[dict[str, int]]:
        """Each with its `places` in a batch, and the `molecules` that it serves."""
        served: dict[tuple[Shape, int], int] = {}
        for shape, places, members in self.batches:
            served[shape, places] = served.get((shape, places), 0) + len(members)
        return [s._asdict() | {"places": p, "molecules": n} for (s, p), n in served.items()]

    def __str__(self) -> str:
        wording = "{molecules} padded to {n_up} up, {n_down} down and {n_nuclei} nuclei"
        return (
            f"Packing: {len(self.names)} molecules in an epoch of {len(self.batches)} "
            f"step{'s' * (len(self.batches) > 1)}, {1 - self.padding:.1%} efficient, so "
            f"{self.padding:.1%} of the modelled work is padding."
        ) + "".join(f"\n  {wording.format_map(shape)}" for shape in self.shapes)

    def batch_at(self, steps_done: int) -> int:
        epoch, turn = divmod(steps_done, len(self.batches))
        return self._order(epoch)[turn]

    def member(self, index: int) -> Problem:
        """One molecule by itself, but padded, so that its shape's programs serve it."""
        molecule, shape = self.problem.molecules[index], self._shapes[index]
        return dataclasses.replace(self.problem, molecule=molecule, others=(), padded_to=shape)

    def batch_problem(self, batch: Batch) -> BatchProblem:
        whole, most = self.problem, max(len(batch.members) for batch in self.batches)
        first, *others = (whole.molecules[i] for i in _filled(batch))
        # The same share in every batch, so that an epoch weighs all molecules alike.
        shares = tuple((place < len(batch.members)) / most for place in range(batch.places))
        layout: dict[str, Any] = {"others": tuple(others), "padded_to": batch.shape}
        return BatchProblem(
            whole.settings, first, programs=whole.programs, shares=shares, whole=whole, **layout
        )

    def fresh_walkers(self) -> list[Walkers]:
        n_walkers, seed = self.problem.settings.sampler.walkers, self.problem.settings.run.seed
        members = map(self.member, range(len(self.names)))
        return [x.fresh_walkers(n_walkers, member_seed(seed, i)) for i, x in enumerate(members)]

    def stack(self, walkers: Sequence[Walkers]) -> tuple[Walkers, ...]:
        """Each batch's walkers on the devices, from each molecule's on the host."""
        molecules, stacked = self.problem.molecules, []
        for batch in self.batches:
            r: Any = [batch.shape.pad(molecules[i], walkers[i].r) for i in _filled(batch)]
            step_sizes: Any = np.stack([walkers[i].step_size for i in _filled(batch)])
            r = np.stack(r, 1)
            stacked.append(parallel.put(Walkers(r, step_sizes), parallel.state_sharding().walkers))
        return tuple(stacked)

    def unstack(self, stacked: Any) -> list[Walkers]:
        """The inverse of `stack`, for arrays that this process holds in full."""
        walkers = {}
        for batch, (r, step_sizes) in zip(self.batches, jax.device_get(stacked), strict=True):
            for place, i in enumerate(batch.members):
                present = batch.shape.present(self.problem.molecules[i])
                walkers[i] = Walkers(r[:, place, present], step_sizes[place])
        return [walkers[i] for i in sorted(walkers)]

    def _shuffled(self, epoch: int) -> list[int]:
        rng = np.random.default_rng([self.problem.settings.run.seed, epoch])
        return rng.permutation(len(self.batches)).tolist()


def member_seed(seed: int, index: int) -> int:
    """Molecules draw different numbers, so that the errors of their energies are independent."""
    return int(np.random.SeedSequence([seed, index]).generate_state(1)[0])


def _filled(batch: Batch) -> tuple[int, ...]:
    return batch.members + batch.members[:1] * (batch.places - len(batch.members))
