"""Neural-network variational Monte Carlo in JAX. Importing this package does not import JAX."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnvmc.errors import InputError, RunError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from nnvmc.diffusion.result import DmcResult
    from nnvmc.report.result import JointResult, Result
    from nnvmc.run.wavefunction import WaveFunction

__version__ = "0.2.0"
__all__ = ["InputError", "RunError", "dmc", "energy", "evaluate", "load"]


def energy(
    molecule: object,
    tolerance: float | None = None,
    minutes: float | None = None,
    *,
    charge: int | None = None,
    spin: int | None = None,
    unit: str | None = None,
    ecp: str | None = None,
    states: int | None = None,
    observables: str | Sequence[str] | None = None,
    workdir: str | os.PathLike | None = None,
    config: ConfigDict | None = None,
) -> Result:
    """Train until the energy is within `tolerance` (0.0016 Ha) of exact, or the `minutes` are up.

    `molecule` is a built-in name, a file, inline atoms, a PySCF `Mole` or an `ase.Atoms`. Elements
    beyond neon get ccECP, and in a large molecule those from boron on, unless `ecp` is "none" or
    another. What a `config` states is kept, and all else is chosen. The same call resumes, and a
    tighter one goes on. See `result.converged`.
    With `states`, so many of the lowest of that spin are found, and are in `result.states`.
    """
    started = time.monotonic()
    from nnvmc.train.automatic import Request

    options = charge, spin, unit, ecp, observables, workdir, states
    return Request(molecule, tolerance, minutes, *options).run(config, started)


def load(
    path: str | os.PathLike,
    allow_import: bool = False,
    system: int | str | None = None,
    state: int = 0,
) -> WaveFunction:
    """The newest wave function in a work directory, or the one in a checkpoint or `params.npz`.

    A run with a user's own component names a module. Unless you have imported that module
    already, it is imported only with `allow_import`, since importing runs its code. `system`
    chooses a molecule of a joint run, by its number from 0 or by its name. `state` counts a run's
    states from 0, lowest first.
    """
    from nnvmc.run.stored import open_run
    from nnvmc.run.wavefunction import WaveFunction

    return WaveFunction(*open_run(path, allow_import, system=system, state=state))


def evaluate(
    workdir: str | os.PathLike,
    observables: str | Sequence[str] | None = None,
    steps: int | None = None,
    walkers: int | None = None,
    seed: int | None = None,
    allow_import: bool = False,
    basis: str | None = None,
) -> Result | JointResult:
    """Measure a run's newest parameters again, and return its result.

    That has each figure from the longest evaluation so far, and all of them in `evaluations`.
    None keeps the run's own setting. `observables` may be "all", and `basis` is that of the natural
    orbitals. A checkpoint in place of `workdir` gets a directory of its own under `runs/`.
    """
    from nnvmc.run.snapshot import directory_for
    from nnvmc.run.stored import evaluate_run
    from nnvmc.scan.follow import evaluate_and_follow

    options = steps, walkers, seed, allow_import, observables, basis
    return evaluate_and_follow(directory_for(workdir), lambda x: evaluate_run(x, *options))


def dmc(
    workdir: str | os.PathLike,
    time_steps: Sequence[float] | None = None,
    steps: int | None = None,
    walkers: int | None = None,
    minutes: float | None = None,
    *,
    state: int = 0,
    system: int | str | None = None,
    allow_import: bool = False,
    config: ConfigDict | None = None,
) -> DmcResult:
    """Fixed-node diffusion Monte Carlo on a stored run, extrapolated to zero time step.

    Without `steps` it goes on until the error bar is `dmc.error`. The same call resumes. `state`,
    `system` and `allow_import` are as for `load`. See `result.converged`.
    """
    from nnvmc.diffusion.job import open_job
    from nnvmc.diffusion.run import dmc

    taus = None if time_steps is None else tuple(time_steps)
    keys = {"dmc.time_steps": taus, "dmc.steps": steps, "dmc.walkers": walkers}
    given: dict[str, object] = {**keys, "dmc.minutes": minutes, "workdir": workdir}
    return dmc(lambda: open_job(given, config, allow_import, system, state))
