"""What pre-training aims at: Hartree-Fock, or the determinants that `baseline_from` names."""

import math
from typing import Any

import jax
import numpy as np

from nnvmc import cluster
from nnvmc.build import Problem
from nnvmc.chemistry.baseline import Baseline
from nnvmc.chemistry.gaussians import GaussianOrbitals
from nnvmc.errors import InputError
from nnvmc.pretrain import Target
from nnvmc.storage.determinants import read_determinants, report_weight, write_determinants
from nnvmc.storage.orbitals import cached_orbitals


def check_baseline_from(problem: Problem) -> None:
    """Refuse a new run that could not use its `baseline_from`."""
    run, recipe = problem.settings.run, problem.recipe
    if run.baseline_from is None:
        return
    if problem.others:
        raise InputError("baseline_from is a start for one molecule, not for several. Unset it.")
    if run.init_from is not None:
        raise InputError("init_from and baseline_from both name a start. Unset one.")
    if recipe and (recipe.active_electrons or recipe.active_orbitals):
        raise InputError(
            "baseline_from takes the place of a CASSCF baseline. Unset it, or set "
            "ansatz.active_electrons and ansatz.active_orbitals to None."
        )
    if not (recipe or problem.pretrains):
        raise InputError(
            "baseline_from reaches this ansatz only through pre-training, which needs "
            "pretrain.steps above 0 and an orbitals() method. Provide those, or unset it."
        )
    read_determinants(run.baseline_from, problem.molecule)


def pretraining_target(problem: Problem, is_resumed: bool) -> Target:
    """In the run's precision. Every process must call this."""
    workdir, molecule = problem.workdir, problem.molecule
    if (source := problem.settings.run.baseline_from) is None:
        basis = problem.settings.pretrain.basis
        arrays = cluster.from_leader(
            lambda: cached_orbitals(workdir.hartree_fock, molecule, basis)._asdict()
        )
        columns: Any = np.arange(problem.system.n_electrons, dtype=np.int32)[None]
        scales: Any = np.ones(columns.shape, problem.dtype)
        return Target(GaussianOrbitals(**arrays).astype(problem.dtype), columns, scales)

    def read() -> dict[str, Any]:
        # A resumed run keeps to its own copy, since the source may have changed or gone.
        baseline = read_determinants(workdir.determinants if is_resumed else source, molecule)
        if not is_resumed:
            write_determinants(workdir.determinants, molecule, baseline)
        return baseline.arrays()

    baseline = Baseline.from_arrays(cluster.from_leader(read)).astype(problem.dtype)
    count = _determinants(problem)
    report_weight(source, baseline.weights[:count])
    return shared_out(baseline, count)


def shared_out(baseline: Baseline, count: int) -> Target:
    """`count` determinants that sum to the leading ones of `baseline`, which repeat if need be.

    Each weight is spread over all of its columns, so that small ones are fitted as well as large.
    """
    which = np.arange(count) % len(baseline.weights)
    strings = [baseline.strings[spin] for spin in ("up", "down") if spin in baseline.strings]
    columns: Any = np.hstack([occupied[chosen[which]] for occupied, chosen in strings])
    weights = baseline.weights[which] / np.bincount(which)[which]
    sizes = np.abs(weights / weights[0]) ** (1 / columns.shape[1])
    scales: Any = np.repeat(sizes[:, None], columns.shape[1], 1).astype(baseline.weights.dtype)
    scales[:, 0] *= np.sign(weights)
    return Target(baseline.orbitals, columns, scales)


def _determinants(problem: Problem) -> int:
    def orbitals(params: Any, system: Any, r: Any) -> Any:
        return problem.settings.ansatz.apply({"params": params}, system, r, method="orbitals")

    r = np.zeros((problem.system.n_electrons, 3), problem.dtype)
    return math.prod(jax.eval_shape(orbitals, problem.param_shapes, problem.system, r).shape[:-2])
