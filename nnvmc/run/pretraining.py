"""The stage that fits a new network's orbitals to a target's."""

import contextlib
import math
from collections.abc import Callable

import jax
import numpy as np

from nnvmc.engine import failures
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.programs import ahead, jitted, stepper
from nnvmc.engine.states import at_step
from nnvmc.errors import RunError
from nnvmc.run import resume
from nnvmc.run.journal import Journal
from nnvmc.run.stage import Stage
from nnvmc.run.start.envelopes import with_fitted_envelopes
from nnvmc.run.start.first import Start
from nnvmc.run.start.pretraining_target import pretraining_target, pretrains
from nnvmc.runtime import parallel
from nnvmc.storage.checkpoint import Checkpoint
from nnvmc.types import State
from nnvmc.vmc.pretrain import Pretraining


class _Fit(Stage[State, np.ndarray]):
    name = "pretrain"
    journal: Journal

    def record(self, outputs: list[np.ndarray]) -> None:
        self._loss = float(outputs[-1])
        self.has_failed |= not math.isfinite(self._loss)

    def describe(self) -> str:
        return f"loss {self._loss:.2e}"

    def save(self, state: State, is_last: bool) -> None:
        self.journal.save("pretrain", self.done, state, wait=is_last)


def prepare_pretraining(
    ensemble: Ensemble, start: Start, checkpoint: Checkpoint | None, journal: Journal
) -> Callable[[], Start]:
    """Find the target and start to compile, writing nothing. The result does whatever is left."""
    problem, header = ensemble.problem, journal.header
    settings, every = problem.settings.pretrain, problem.settings.checkpoint.every
    if header.stage == "train" or header.step >= settings.steps or not pretrains(ensemble):
        return lambda: start
    writes = contextlib.ExitStack()
    target = pretraining_target(problem, bool(checkpoint), writes.callback)
    params = start.params if checkpoint else with_fitted_envelopes(problem, start.params, target)
    target = parallel.put(target)
    pretraining = Pretraining(problem.vmc, settings.learning_rate, settings.steps)
    state = at_step(ensemble.member_state(0, params, start.walkers[0]), header.step)
    init = jitted(problem, "adam", pretraining.init_optimizer, parallel.replicated())
    state = state._replace(opt_state=init(state.params))
    if checkpoint:
        state = resume.with_stored_optimizer(problem.settings, checkpoint, state)
    ahead(problem, pretraining.step, state, target)

    def pretrain() -> Start:
        writes.close()
        loop = stepper(problem, pretraining.step, state, target)
        fit = _Fit(loop.run, header.step, settings.steps, every)
        fit.journal = journal
        fitted = fit.advance(state)
        if fit.has_failed:
            raise RunError(failures.explain_pretraining(problem))
        params = jax.device_get(parallel.whole(fitted.params))
        return start._replace(params=params, walkers=ensemble.walkers(fitted))

    return pretrain
