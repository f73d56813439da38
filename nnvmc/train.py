"""`train(cfg)`, and `python -m nnvmc.train --config=FILE`."""

from __future__ import annotations

import logging
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the heavy imports wait, so that --help answers at once
    from ml_collections import ConfigDict

    from nnvmc.build import Problem
    from nnvmc.config.schema import Settings


def train(cfg: ConfigDict) -> Any:
    """Pre-train, train and evaluate in `cfg.workdir`, resuming whatever is already there.

    Returns a `Result`, or for several molecules a `JointResult` with one for each in `systems`.
    Raises `nnvmc.InputError` for a config that cannot run, before anything is compiled, and
    `nnvmc.RunError` for a run that cannot go on.
    """
    from nnvmc.config.schema import resolve
    from nnvmc.report.messages import reporting
    from nnvmc.training import start_run

    with reporting() as warnings:
        problem = _problem(resolve(cfg))
        with problem.activated():
            return start_run(problem, warnings)


def dry_run(cfg: ConfigDict) -> dict[str, Any]:
    """Check `cfg` and describe its molecule and model, without compiling or writing anything."""
    from nnvmc.config.schema import resolve
    from nnvmc.rehearsal import rehearse
    from nnvmc.report.messages import reporting

    with reporting():
        return rehearse(_problem(resolve(cfg)))


def _problem(settings: Settings) -> Problem:
    from nnvmc.build import Problem

    if any(value is not None for value in settings.config["scan"].values()):
        logging.getLogger("nnvmc").warning("Training ignores scan.*. For that, run `nnvmc scan`.")
    return Problem.to_train(settings)


if __name__ == "__main__":
    from nnvmc.cli import main

    sys.exit(main(["train", *sys.argv[1:]]))
