"""The stage that measures a wave function: unclipped local energies, and any observables."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jax import Array

from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.list_growth import growing_stepper
from nnvmc.engine.loop import Step
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import at_step
from nnvmc.estimates import diagnostics
from nnvmc.estimates.tally import Tally
from nnvmc.observables.observer import Observer
from nnvmc.report.messages import labelled
from nnvmc.report.result import format_energy
from nnvmc.run.stage import Stage
from nnvmc.runtime import cluster, parallel
from nnvmc.storage.archive import below
from nnvmc.storage.unfinished_evaluation import find_unfinished, fingerprint, write_unfinished
from nnvmc.storage.workdir import Workdir
from nnvmc.types import Arrays, State, System, Walkers


def measure(ensemble: Ensemble, states: Iterable[State], n_steps: int) -> list["Measuring | None"]:
    """Sample each member from its equilibrated state at step 0, or finish doing so.

    Until all results are written, a finished one is the checkpoint from which it would resume.
    """
    measured: list[Measuring | None] = [None] * len(ensemble.members)
    for i, state in enumerate(states if n_steps else ()):
        with labelled(ensemble.subject(i)):
            stage = measured[i] = Measuring(ensemble.members[i], ensemble.folder(i), state, n_steps)
            stage.last_sizes = stage.cloud_sizes(stage.advance(stage.resumed(state)))
    return measured


class Measuring(Stage[State, Arrays | np.ndarray]):
    name = "evaluate"

    def __init__(self, problem: Problem, workdir: Workdir, state: State, n_steps: int) -> None:
        self._problem, self.tally = problem, Tally(len(state.walkers.r))
        self.observer = Observer(problem.molecule, problem.observables)
        self.first_sizes = self.last_sizes = self.cloud_sizes(state)
        loop = growing_stepper(problem, self._step_of, state)
        super().__init__(loop.run, 0, n_steps, problem.settings.checkpoint.every)

        config, molecule = problem.settings.config, problem.molecule.identity()
        settings = [molecule, *(config[key] for key in ("ansatz", "sampler", "precision"))]
        settings += filter(None, [problem.padded_to, problem.observables])
        self._subject = fingerprint(settings, (state.key, state.params))
        cluster.from_leader(workdir.create)
        found = cluster.from_leader(lambda: find_unfinished(workdir, self._subject, n_steps))
        self.checkpoint, self._stored = Path(found["path"]), found["arrays"]

    def resumed(self, state: State) -> State:
        """`state`, or where an earlier attempt at this evaluation was saved."""
        if (stored := self._stored) is None:
            return state
        self.tally, self.first_sizes = (
            Tally.from_arrays(below(stored, "tally")),
            stored["first_sizes"],
        )
        for name, observable in self.observer.observables.items():
            observable.sums.restore(below(stored, f"observed/{name}"))
        self.done = len(self.tally.step_means)
        walkers = Walkers(stored["walkers/r"], stored["walkers/step_size"])
        state = state._replace(walkers=parallel.put(walkers, parallel.state_sharding().walkers))
        return at_step(state, self.done)

    def record(self, outputs: list[Arrays | np.ndarray]) -> None:
        for output in outputs:
            self.tally.add(output["energy"] if isinstance(output, dict) else output)
            if isinstance(output, dict):
                self.observer.add(output | {"r": self._problem.unpadded(output["r"])})

    def describe(self) -> str:
        estimate = self.tally.estimate()
        return format_energy(estimate.energy, estimate.error)

    def save(self, state: State, is_last: bool) -> None:
        walkers = parallel.whole(state.walkers)
        if cluster.is_leader():
            observed = {name: x.sums.arrays() for name, x in self.observer.observables.items()}
            arrays = {"tally": self.tally.arrays(), "observed": observed, "walkers": walkers}
            write_unfinished(
                self.checkpoint,
                self._subject,
                self.done,
                arrays | {"first_sizes": self.first_sizes},
            )

    def warnings(self) -> Iterator[str]:
        yield from diagnostics.check_series(self.tally)
        yield from diagnostics.check_equilibrium(self.tally, self.first_sizes, self.last_sizes)
        for observable in self.observer.observables.values():
            yield from observable.check(self.tally.estimate().samples)

    def cloud_sizes(self, state: State) -> np.ndarray:
        r = self._problem.unpadded(np.array(parallel.whole(state.walkers.r)))
        return diagnostics.cloud_sizes(self._problem.molecule, r)

    def _step_of(self, problem: Problem) -> Step:
        def observe(state: State, system: System) -> tuple[State, dict[str, Array]]:
            return self.observer.step(problem.exact_vmc, state, system)

        return observe if problem.observables else problem.exact_vmc.evaluate_step
