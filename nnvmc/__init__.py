"""Neural-network variational Monte Carlo in JAX. Importing this package does not import JAX."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnvmc.errors import InputError, RunError

if TYPE_CHECKING:
    from nnvmc.report.result import JointResult, Result
    from nnvmc.run.wavefunction import WaveFunction

__version__ = "0.1.0"
__all__ = ["InputError", "RunError", "evaluate", "load"]


def load(
    path: str | os.PathLike, allow_import: bool = False, system: int | str | None = None
) -> WaveFunction:
    """The newest wave function in a work directory, or the one in a checkpoint or `params.npz`.

    A run with a user's own component names a module. Unless you have imported that module
    already, it is imported only with `allow_import`, since importing runs its code. `system`
    chooses a molecule of a joint run, by its number from 0 or by its name.
    """
    from nnvmc.run.stored import open_run
    from nnvmc.run.wavefunction import WaveFunction

    return WaveFunction(*open_run(path, allow_import, system=system))


def evaluate(
    workdir: str | os.PathLike,
    observables: str | Sequence[str] | None = None,
    steps: int | None = None,
    walkers: int | None = None,
    seed: int | None = None,
    allow_import: bool = False,
) -> Result | JointResult:
    """Measure a run's newest parameters again, and return its result.

    That has each figure from the longest evaluation so far, and all of them in `evaluations`.
    None keeps the run's own setting. `observables` may be "all".
    """
    from nnvmc.run.stored import evaluate_run
    from nnvmc.scan.follow import evaluate_and_follow

    options = steps, walkers, seed, allow_import, observables
    return evaluate_and_follow(workdir, lambda folder: evaluate_run(folder, *options))
