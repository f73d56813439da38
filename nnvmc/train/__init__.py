"""`train(cfg)`, and `python -m nnvmc.train --config=FILE`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the heavy imports wait, so that --help answers at once
    from ml_collections import ConfigDict

    from nnvmc.engine.ensemble import Ensemble
    from nnvmc.report.result import JointResult, Result


def train(cfg: ConfigDict) -> Result | JointResult:
    """Pre-train, train and evaluate in `cfg.workdir`, resuming whatever is already there.

    Returns a `Result`, or for several molecules a `JointResult` with one for each in `systems`.
    Raises `nnvmc.InputError` for a config that cannot run, before anything is compiled, and
    `nnvmc.RunError` for a run that cannot go on.
    """
    return train_since(cfg, time.monotonic())


def train_since(cfg: ConfigDict, started: float) -> Result | JointResult:
    """`train`, with `train.minutes` counted from that `time.monotonic`."""
    from nnvmc.report.messages import reporting
    from nnvmc.run.driver import run
    from nnvmc.scan.follow import follow

    with reporting() as warnings:
        ensemble = _opened(cfg, dry=False)
        with ensemble.problem.activated():
            result = run(ensemble, warnings, started)
        follow(ensemble.problem.workdir.root)
    return result


def dry_run(cfg: ConfigDict) -> dict[str, object]:
    """Check `cfg` and describe its molecule and model, without compiling or writing anything."""
    from nnvmc.report.messages import reporting
    from nnvmc.run.rehearsal import rehearse

    with reporting():
        return rehearse(_opened(cfg, dry=True))


def _opened(cfg: ConfigDict, dry: bool) -> Ensemble:
    from nnvmc.config.schema import resolve
    from nnvmc.engine.problem import readings_to_train
    from nnvmc.errors import warn
    from nnvmc.run.opening import open_ensemble
    from nnvmc.storage.claims import TRAINING

    settings = resolve(cfg)
    if any(value is not None for value in settings.config["scan"].values()):
        warn("Training ignores scan.*. For that, run `nnvmc scan`.", lasting=False)
    return open_ensemble(settings, TRAINING, readings_to_train, dry)
