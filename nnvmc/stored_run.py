"""Opening a stored run, to use or measure its wave function."""

import contextlib
import logging
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from nnvmc import evaluation, parallel
from nnvmc.build import Problem, new_state
from nnvmc.config.components import BUILTIN
from nnvmc.config.schema import resolve
from nnvmc.errors import InputError
from nnvmc.report.messages import reporting
from nnvmc.report.plots import save_energy_plot
from nnvmc.report.result import Result
from nnvmc.storage.archive import DamagedArchiveError
from nnvmc.storage.checkpoint import Checkpoint, read_checkpoint
from nnvmc.storage.history import read_history
from nnvmc.storage.workdir import Workdir
from nnvmc.types import State

_log = logging.getLogger(__name__)

_FEWEST_BURN_IN_STEPS = 100  # copies of one stored walker must drift apart
_DEFAULT_STEPS = 1000


def open_run(
    path: str | os.PathLike, allow_import: bool, walkers: int | None = None
) -> tuple[Problem, Checkpoint]:
    """A stored run's newest parameters, and the problem that they belong to."""
    checkpoint = _newest_parameters(Path(path).expanduser())
    # The optimiser plays no part from here on, so its class need not be importable.
    config: dict[str, Any] = checkpoint.header.config | {"optimizer": {}}
    if config["laplacian"]["name"] == "folx":
        config["laplacian"] = {}
    if walkers is not None:
        config["sampler"] = config["sampler"] | {"walkers": walkers}
    for kind in BUILTIN:
        module, is_class, _ = config[kind].get("name", "").partition(":")
        if is_class and not allow_import and module not in sys.modules:
            raise InputError(
                f"This run's {kind} is {config[kind]['name']}, and importing {module} would run "
                "its code. If you trust it, pass allow_import=True, or --allow_import to the "
                "command."
            )
    return Problem(resolve(config), checkpoint.header.molecule), checkpoint


def _newest_parameters(path: Path) -> Checkpoint:
    if path.is_file():
        return read_checkpoint(path)
    workdir = Workdir(path)
    checkpoint = workdir.newest_checkpoint()
    with contextlib.suppress(DamagedArchiveError):
        export = read_checkpoint(workdir.export)
        if not checkpoint or export.header.step > checkpoint.header.training_steps:
            return export
    if checkpoint is None:
        raise InputError(
            f"{path} holds no usable checkpoint or params.npz. Give the work directory of a run."
        )
    return checkpoint


def equilibrated_state(
    problem: Problem, checkpoint: Checkpoint, n_walkers: int, seed: int
) -> State:
    """The stored parameters, with independent walkers drawn from their |psi|^2."""
    n_steps = max(problem.settings.sampler.burn_in, _FEWEST_BURN_IN_STEPS)
    walkers = checkpoint.walkers(n_walkers, problem.dtype)
    if walkers is None:  # an export: the chains have much farther to go
        walkers, n_steps = problem.fresh_walkers(n_walkers, seed), 5 * n_steps
    params = checkpoint.archive.restore("params", problem.param_shapes)
    key = np.random.SeedSequence(seed).generate_state(2)
    return evaluation.burn_in(problem, new_state(key, params, walkers), n_steps)


def evaluate_run(
    path: str, steps: int | None, walkers: int | None, seed: int | None, allow_import: bool
) -> Result:
    """Measure a stored run afresh, and rewrite its result. None keeps the run's own setting."""
    workdir = Workdir(path)
    if not workdir.root.is_dir():
        raise InputError(f"{path} is not a directory. Give the work directory of a run.")
    with reporting() as warnings:
        problem, checkpoint = open_run(path, allow_import, walkers)
        settings, done = problem.settings, checkpoint.header.training_steps
        if done < settings.train.steps:
            _log.warning("Training stopped at step %d of %d.", done, settings.train.steps)
        with workdir.locked(), problem.activated():
            parallel.check_walkers_divide(settings.sampler.walkers)
            seed = settings.run.seed if seed is None else seed
            state = equilibrated_state(problem, checkpoint, settings.sampler.walkers, seed)
            n_steps = steps or settings.evaluate.steps or _DEFAULT_STEPS
            estimate = evaluation.measure(problem, state, n_steps, workdir)
            result = evaluation.make_result(problem, estimate, done, warnings)
            save_energy_plot(workdir.plot, read_history(workdir.history), result)
            workdir.retire_result()
            result.write(workdir.result)
        _log.info("\n%s", result)
    return result
