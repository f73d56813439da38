"""The stage that fits a new network's orbitals to a target's."""

import contextlib
import functools
import math
from collections.abc import Callable

import jax
import numpy as np

from nnvmc.engine import failures
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.programs import ahead, jitted, stepper
from nnvmc.engine.states import new_state
from nnvmc.errors import RunError
from nnvmc.report.messages import labelled
from nnvmc.run import resume
from nnvmc.run.journal import Journal
from nnvmc.run.stage import Stage
from nnvmc.run.start.envelopes import with_fitted_envelopes
from nnvmc.run.start.first import Start
from nnvmc.run.start.large import tempered
from nnvmc.run.start.pretraining_target import pretraining_target, pretrains, state_targets
from nnvmc.runtime import parallel
from nnvmc.storage.checkpoint import Checkpoint
from nnvmc.types import Params, State, Walkers
from nnvmc.vmc.pretrain import Pretraining, Target

Save = Callable[[int, State, bool], None]
"""Of the step, the state and whether it is the last."""


class _Fit(Stage[State, np.ndarray]):
    name = "pretrain"
    saving: Save | None = None

    def record(self, outputs: list[np.ndarray]) -> None:
        self._loss = float(outputs[-1])
        self.has_failed |= not math.isfinite(self._loss)

    def describe(self) -> str:
        return f"loss {self._loss:.2e}"

    def save(self, state: State, is_last: bool) -> None:
        if self.saving:
            self.saving(self.done, state, is_last)


def prepare_pretraining(
    ensemble: Ensemble, start: Start, checkpoint: Checkpoint | None, journal: Journal
) -> Callable[[], Start]:
    """Find the targets and start to compile, writing nothing. The result does whatever is left.

    Several states take turns, without checkpoints.
    """
    problem, header, writes = ensemble.problem, journal.header, contextlib.ExitStack()
    is_due = header.stage != "train" and header.step < problem.settings.pretrain.steps
    if not (pretrains(ensemble) and (is_due if ensemble.is_single else start.new_states)):
        return lambda: start
    if ensemble.is_single:
        target = pretraining_target(problem, bool(checkpoint), writes.callback)
        save = functools.partial(journal.save, "pretrain")
        fits = {0: _fitting(ensemble, 0, start, target, checkpoint, save)}
    else:
        targets = state_targets([ensemble.members[k] for k in start.new_states], writes.callback)
        pairs = zip(start.new_states, targets, strict=True)
        fits = {k: _fitting(ensemble, k, start, target, None, None) for k, target in pairs}

    def pretrain() -> Start:
        writes.close()
        params = [ensemble.of_member(start.params, k) for k in range(len(ensemble.owners))]
        walkers = list(start.walkers)
        for k, fit in fits.items():
            with labelled(ensemble.subject(k)):
                params[k], walkers[k] = fit()
        return start._replace(params=ensemble.of_all(params), walkers=walkers)

    return pretrain


def _fitting(
    ensemble: Ensemble,
    index: int,
    start: Start,
    target: Target,
    checkpoint: Checkpoint | None,
    save: Save | None,
) -> Callable[[], tuple[Params, Walkers]]:
    problem, done = ensemble.members[index], checkpoint.header.step if checkpoint else 0
    settings, params = problem.settings.pretrain, ensemble.of_member(start.params, index)
    if not checkpoint:
        params = tempered(problem.molecule.system(float), params)
        params = with_fitted_envelopes(problem, params, target)
    target = parallel.put(target)
    pretraining = Pretraining(problem.vmc, settings.learning_rate, settings.steps)
    state = new_state(ensemble.key(index), params, start.walkers[index], done)
    init = jitted(problem, "adam", pretraining.init_optimizer, parallel.replicated())
    state = state._replace(opt_state=init(state.params))
    if checkpoint:
        state = resume.with_stored_optimizer(problem.settings, checkpoint, state)
    ahead(problem, pretraining.step, state, target)

    def fit() -> tuple[Params, Walkers]:
        loop = stepper(problem, pretraining.step, state, target)
        every = problem.settings.checkpoint.every if save else None
        stage = _Fit(loop.run, done, settings.steps, every)
        stage.saving = save
        fitted = stage.advance(state)
        if stage.has_failed:
            raise RunError(failures.explain_pretraining(problem))
        return jax.device_get(parallel.whole((fitted.params, fitted.walkers)))

    return fit
