"""Whether a checkpoint may be continued under the present config, and from what state."""

import dataclasses
import logging
import math
from collections.abc import Callable
from pathlib import Path

from nnvmc.config.effects import Effect, changes, overlaid
from nnvmc.config.schema import Config, Settings
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.states import at_pace, with_average
from nnvmc.errors import InputError, warn, was_and_is
from nnvmc.report.result import package_versions
from nnvmc.runtime import cluster, parallel
from nnvmc.storage.archive import Archive
from nnvmc.storage.checkpoint import Checkpoint, Header, as_checkpoint
from nnvmc.storage.checkpoint_folder import CheckpointFolder
from nnvmc.systems.conflicts import set_conflicts
from nnvmc.types import State

_log = logging.getLogger(__name__)


def find_checkpoint(ensemble: Ensemble) -> Checkpoint | None:
    """The checkpoint to continue, None for a new run, or an error if it is another run's."""
    return from_leader(lambda: _checked_newest(ensemble))


def from_leader(find: Callable[[], Checkpoint | None]) -> Checkpoint | None:
    def as_dict() -> dict[str, object] | None:
        if checkpoint := find():
            return vars(checkpoint.archive) | {"path": str(checkpoint.archive.path)}
        return None

    found = cluster.from_leader(as_dict)
    return found and as_checkpoint(Archive(Path(found["path"]), found["manifest"], found["arrays"]))


def check_same_calculation(ensemble: Ensemble, header: Header) -> None:
    problem = ensemble.problem
    changed = changes(header.config, problem.settings.config, Effect.IDENTITY)
    conflicts = set_conflicts(header.molecules, ensemble.molecules)
    conflicts += [was_and_is(key, *pair) for key, pair in changed.items()]
    if conflicts:
        raise problem.workdir.another_calculation(conflicts[0])


def is_trained(settings: Settings, header: Header) -> bool:
    train = settings.train
    is_close = False
    if train.tolerance and header.reached and header.reached <= train.tolerance:
        age = header.step - max(header.joined, default=0)
        is_close = age >= settings.steps_before_a_verdict(train.tolerance)
    is_late = header.minutes >= (train.minutes or math.inf)
    is_whole = header.stage == "train" and not is_extended(settings, header)
    return is_whole and (header.step >= train.steps or is_late or is_close)


def is_extended(settings: Settings, header: Header) -> bool:
    """By further states."""
    return settings.system.states > header.n_states


def without_idle_changes(settings: Settings, header: Header) -> Config:
    """The config, but with the stored settings of every stage that is over."""
    over = [Effect.PRETRAINING] * (header.stage == "train" and not is_extended(settings, header))
    over += [Effect.TRAINING] * is_trained(settings, header)
    if idle := changes(header.config, settings.config, *over):
        listed = "; ".join(was_and_is(key, *pair) for key, pair in idle.items())
        warn(
            f"A changed setting has no effect, because its stage is already over: {listed}. Choose "
            "another workdir to train anew.",
            lasting=False,
        )
    config, done, n_steps = dict(settings.config), header.training_steps, settings.train.steps
    if done > n_steps:
        warn(f"The run already has {done} steps, more than train.steps={n_steps}.", lasting=False)
        config["train"] = config["train"] | {"steps": done}
    return overlaid(config, header.config, *over)


def continued_header(settings: Settings, header: Header) -> Header:
    """The record of a run that goes on. It holds no setting that only the evaluation will use."""
    config = settings.config
    if is_trained(settings, header):
        config = overlaid(config, header.config, Effect.SAMPLING)
    changed = changes(header.config, config, Effect.PRETRAINING, Effect.TRAINING, Effect.SAMPLING)
    where = {"stage": header.stage, "step": header.step}
    made = [where | {"key": key, "was": was, "now": now} for key, (was, now) in changed.items()]
    for key, pair in changed.items():
        _log.info("After %s step %d, %s.", header.stage, header.step, was_and_is(key, *pair))
    return dataclasses.replace(
        header, config=config, versions=package_versions(), changes=[*header.changes, *made]
    )


def continued(ensemble: Ensemble, header: Header, checkpoint: Checkpoint, fresh: State) -> State:
    """`fresh` with what a training keeps besides its parameters and walkers."""
    problem = ensemble.problem
    state = with_stored_optimizer(problem.settings, checkpoint, fresh)
    if state.average is not None:
        state = with_average(state, checkpoint.archive.restore("params", ensemble.param_shapes))
    return at_pace(state, 0.5**header.rollbacks, problem)


def with_stored_optimizer(settings: Settings, checkpoint: Checkpoint, fresh: State) -> State:
    """`fresh` with the stored optimiser state, unless it is of another kind."""
    old, new = checkpoint.header.config["optimizer"], settings.config["optimizer"]
    is_another = old["name"] != new["name"]
    if old != new and not checkpoint.archive.has_paths_of("opt_state", fresh.opt_state):
        is_another = True  # as when a momentum is switched on
    if checkpoint.header.stage == "train" and is_another:
        return fresh
    opt_state = checkpoint.archive.restore("opt_state", fresh.opt_state)
    return fresh._replace(opt_state=parallel.put(opt_state))


def _checked_newest(ensemble: Ensemble) -> Checkpoint | None:
    folder = CheckpointFolder(workdir := ensemble.problem.workdir)
    checkpoint = folder.newest()
    if checkpoint is None:
        if folder.paths() or any(
            p.exists() for p in (workdir.history, workdir.result, workdir.export)
        ):
            raise InputError(
                f"{workdir.root} holds files of an earlier run but no usable checkpoint, and a new "
                "run would overwrite them. Choose another workdir, or delete this one."
            )
        return None
    check_same_calculation(ensemble, checkpoint.header)
    folder.clear_after(checkpoint.archive.path)
    return checkpoint
