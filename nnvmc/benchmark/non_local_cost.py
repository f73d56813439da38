"""Measures what a pseudopotential's non-local part adds to a step, in a process of its own."""

import dataclasses
import statistics

import numpy as np
from numpy.typing import DTypeLike

from nnvmc.config.schema import Config
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError
from nnvmc.harness.rig import Rig
from nnvmc.run.start import first
from nnvmc.runtime import parallel
from nnvmc.storage.checkpoint_folder import CheckpointFolder
from nnvmc.systems.conflicts import set_conflicts
from nnvmc.types import System


class _WithoutNonLocalPart(Problem):
    def host_system(self, dtype: DTypeLike) -> System:
        system = super().host_system(dtype)
        cores = system.cores._replace(radii=np.zeros_like(system.cores.radii))
        return dataclasses.replace(system, cores=cores)


def time_non_local(config: Config, n_steps: int) -> dict[str, object]:
    """On the trained run's walkers, since the cost goes with the electrons inside the cores."""
    problem = Problem.from_config(config)
    if not problem.molecule.ecp:
        raise InputError("This config has no pseudopotential to time. Set system.ecp.")
    checkpoint = CheckpointFolder(problem.workdir).newest()
    if not checkpoint or set_conflicts(checkpoint.header.molecules, [problem.molecule]):
        raise InputError(f"{problem.workdir.root} holds no run of this molecule. Train it first.")
    with problem.activated():
        problem = first.prepared(Ensemble(problem, (problem.molecule,))).problem
        row = dict[str, object]()
        fields = {f.name: getattr(problem, f.name) for f in dataclasses.fields(problem)}
        variants = {"step_ms": problem, "local_ms": _WithoutNonLocalPart(**fields)}
        for name, variant in variants.items():
            rig = Rig.compile(variant)
            ensemble = Ensemble(variant, (variant.molecule,))
            params, walkers, *_ = first.stored(ensemble, checkpoint)
            rig.start(ensemble.training_state(params, walkers, checkpoint.header.step))
            row[name] = statistics.median(rig.awaited_ms(n_steps))
        system, r = problem.host_system(float), checkpoint.archive.arrays["walkers/r"]
        is_close = np.linalg.norm(r[:, :, None] - system.coords, axis=-1) < system.cores.radii
        return row | {
            "close_pairs": float(is_close.sum() / len(r)),
            "precision": problem.mode,
            "device": parallel.device_name(),
        }
