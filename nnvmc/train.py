"""`train(cfg)`, and `python -m nnvmc.train --config=FILE`."""

from __future__ import annotations

import dataclasses
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the heavy imports wait, so that --help answers at once
    from ml_collections import ConfigDict

    from nnvmc.report.result import Result


def train(cfg: ConfigDict) -> Result:
    """Pre-train, train and evaluate in `cfg.workdir`, resuming whatever is already there.

    Raises `nnvmc.InputError` for a config that cannot run, before anything is compiled, and
    `nnvmc.RunError` for a run that cannot go on.
    """
    from nnvmc.build import Problem
    from nnvmc.report.messages import reporting
    from nnvmc.training import start_run

    with reporting() as warnings:
        problem = Problem.from_config(cfg)
        with problem.activated():
            return start_run(problem, warnings)


def dry_run(cfg: ConfigDict) -> dict[str, Any]:
    """Check `cfg` and describe its molecule and model, without compiling or writing anything."""
    from nnvmc.build import Problem
    from nnvmc.config.schema import resolve
    from nnvmc.pretraining_target import check_baseline_from
    from nnvmc.report.messages import reporting
    from nnvmc.stored_baseline import with_baseline
    from nnvmc.warm_start import initial_params

    with reporting():
        settings = resolve(cfg)
        settings = dataclasses.replace(settings, xla=dataclasses.replace(settings.xla, cache=False))
        problem = Problem(settings, settings.system.read())
        with problem.activated():
            problem = with_baseline(problem)
            problem.check_trainable()
            check_baseline_from(problem)
            initial_params(problem)
            laplacian = type(problem.laplacian).__name__.lower()
            return problem.molecule.summary() | {
                "n_params": problem.n_params,
                "laplacian": laplacian,
            }


if __name__ == "__main__":
    from nnvmc.cli import main

    sys.exit(main(["train", *sys.argv[1:]]))
