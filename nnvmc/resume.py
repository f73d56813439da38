"""Whether a checkpoint may be continued under the present config, and from what state."""

import dataclasses
import json
import logging
from pathlib import Path
from typing import Any

from nnvmc import cluster, parallel
from nnvmc.build import Problem, new_state
from nnvmc.config.options import defaults
from nnvmc.config.schema import SECTIONS, RunSettings, changed_keys
from nnvmc.errors import InputError, was_and_is
from nnvmc.report.result import JointResult, Result
from nnvmc.storage.archive import Archive
from nnvmc.storage.checkpoint import Checkpoint, Header, as_checkpoint
from nnvmc.storage.checkpoint_folder import CheckpointFolder
from nnvmc.systems.molecule import set_conflicts
from nnvmc.types import State

_log = logging.getLogger(__name__)

# Another value of these would make it another calculation.
_IDENTITY = ("ansatz.", "seed", "init_from", "baseline_from")
# These shape the training, and so do nothing once it is over.
_TRAINING = (
    *("optimizer.", "pretrain.", "train.clip", "train.spin_penalty"),
    *("train.molecules", "train.shapes"),
)
# These do not alter a finished run's result. The molecule is compared as read, not as spelt.
_NEUTRAL = (
    *("workdir", "init_from", "system.", "train.steps", "tensorboard"),
    *("checkpoint.", "memory.", "xla.", "kernels", "contract.", "scan.", "what_if."),
)


def find_checkpoint(problem: Problem) -> Checkpoint | None:
    """The checkpoint to continue, None for a new run, or an error if it is another run's."""

    def find() -> dict[str, Any] | None:
        if checkpoint := _checked_newest(problem):
            return vars(checkpoint.archive) | {"path": str(checkpoint.archive.path)}
        return None

    found = cluster.from_leader(find)
    return found and as_checkpoint(Archive(Path(found["path"]), found["manifest"], found["arrays"]))


def finished_result(problem: Problem, checkpoint: Checkpoint | None) -> Any:
    """The stored result, if running again would only repeat it; else None."""
    kind: Any = JointResult if problem.others else Result

    def find() -> dict[str, Any] | None:
        result = kind.read(problem.workdir.result)
        try:
            stored = json.loads(problem.workdir.config.read_text())
            changes = changed_keys(_with_later_keys(stored), problem.settings.config)
        except (OSError, ValueError, TypeError, AttributeError):
            return None
        if not checkpoint or not result or not all(key.startswith(_NEUTRAL) for key in changes):
            return None
        is_done = result.steps == checkpoint.header.training_steps >= problem.settings.train.steps
        return dataclasses.asdict(result) if is_done else None

    fields = cluster.from_leader(find)
    return fields and kind.from_dict(fields)


def restore_state(problem: Problem, checkpoint: Checkpoint) -> State:
    """The stored state without the optimiser's, with as many walkers as the config asks for."""
    walkers: Any = checkpoint.walkers(problem.settings.sampler.walkers, problem.dtype)
    params = checkpoint.archive.restore("params", problem.param_shapes)
    return new_state(checkpoint.archive.arrays["key"], params, walkers, checkpoint.header.step)


def restore_optimizer(checkpoint: Checkpoint, fresh: State) -> State:
    """`fresh` with the stored optimiser state in place of its own."""
    opt_state = checkpoint.archive.restore("opt_state", fresh.opt_state)
    return fresh._replace(opt_state=parallel.put(opt_state))


def _with_later_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """A run from before a key existed had its default."""
    sections = {name: defaults(cls) | stored.get(name, {}) for name, cls in SECTIONS.items()}
    return defaults(RunSettings) | stored | sections


def _checked_newest(problem: Problem) -> Checkpoint | None:
    workdir, folder = problem.workdir, CheckpointFolder(problem.workdir)
    if workdir.solver_checkpoint.exists():
        raise workdir.another_calculation("that of `nnvmc contract`")
    if workdir.points.exists():
        raise workdir.another_calculation("a scan, point by point")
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

    header = checkpoint.header
    changes = changed_keys(_with_later_keys(header.config), problem.settings.config)
    if problem.settings.run.init_from is None:
        changes.pop("init_from", None)
    conflicts = set_conflicts(header.molecules, problem.molecules)
    conflicts += [
        was_and_is(key, *pair) for key, pair in changes.items() if key.startswith(_IDENTITY)
    ]
    if conflicts:
        raise workdir.another_calculation(conflicts[0])
    if header.stage == "train":
        _warn_of_idle_changes(header, problem.settings.train.steps, changes)
    folder.clear_after(checkpoint.archive.path)
    return checkpoint


def _warn_of_idle_changes(header: Header, n_steps: int, changes: dict[str, tuple]) -> None:
    over = _TRAINING if header.step >= n_steps else ("pretrain.",)
    if idle := [was_and_is(key, *pair) for key, pair in changes.items() if key.startswith(over)]:
        _log.warning(
            "A changed setting has no effect, because its stage is already over: %s. Choose "
            "another workdir to train anew.",
            "; ".join(idle),
        )
    if header.step > n_steps:
        _log.warning(
            "The run already has %d steps, more than train.steps=%d.", header.step, n_steps
        )
