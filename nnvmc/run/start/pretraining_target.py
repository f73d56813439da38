"""What pre-training aims at: Hartree-Fock, a start for open shells, or `baseline_from`."""

import contextlib
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from nnvmc.chemistry import mean_field, roots
from nnvmc.chemistry.baseline import Baseline
from nnvmc.chemistry.bloch import BlochOrbitals
from nnvmc.chemistry.broken_bonds import unpaired
from nnvmc.chemistry.gaussians import GaussianOrbitals
from nnvmc.chemistry.localisation import localised
from nnvmc.chemistry.recipe import Recipe
from nnvmc.chemistry.spin_states import NEAR, higher_spin_gap
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError, warn
from nnvmc.runtime import cluster
from nnvmc.sampling.start import initial_positions
from nnvmc.storage.determinants import read_determinants, report_weight, write_determinants
from nnvmc.storage.orbitals import Store, cached_orbitals
from nnvmc.storage.roots import cached_roots
from nnvmc.types import HasOrbitals, Params, System, Updatable
from nnvmc.vmc.pretrain import Target

_MOST_TO_FIT_DELOCALISED = 64  # electrons. With 120, FiRE's loss would be over three times as high.
_POINTS_FOR_AN_ELECTRON = 64


def pretrains(ensemble: Ensemble) -> bool:
    return _is_asked_for(ensemble) and isinstance(ensemble.problem.settings.ansatz, HasOrbitals)


def _is_asked_for(ensemble: Ensemble) -> bool:
    problem, settings = ensemble.problem, ensemble.problem.settings
    # Of several states, the source may lack some.
    is_given = settings.run.init_from is not None and ensemble.is_single
    has_a_start = is_given or problem.recipe is not None or problem.molecule.is_gas
    return settings.pretrain.steps > 0 and not has_a_start and len(ensemble.molecules) == 1


def check_pretraining(ensemble: Ensemble) -> None:
    """Refuse a basis that Hartree-Fock could not use, if that will be needed."""
    problem, settings = ensemble.problem, ensemble.problem.settings
    if settings.run.baseline_from is None and pretrains(ensemble):
        mean_field.check_basis(problem.molecule, settings.pretrain.basis)
    elif settings.run.baseline_from is None and _is_asked_for(ensemble):
        warn(f"{problem.ansatz_name} has no orbitals(system, r), so pre-training is skipped.")


def check_baseline_from(ensemble: Ensemble) -> None:
    """Refuse a new run that could not use its `baseline_from`."""
    problem = ensemble.problem
    run, recipe = problem.settings.run, problem.recipe
    if run.baseline_from is None:
        return
    if not ensemble.is_single:
        raise InputError("baseline_from is a start for one molecule in one state. Unset it.")
    if run.init_from is not None:
        raise InputError("init_from and baseline_from both name a start. Unset one.")
    if recipe and (recipe.active_electrons or recipe.active_orbitals):
        raise InputError(
            "baseline_from takes the place of a CASSCF baseline. Unset it, or set "
            "ansatz.active_electrons and ansatz.active_orbitals to None."
        )
    if not (recipe or pretrains(ensemble)):
        raise InputError(
            "baseline_from reaches this ansatz only through pre-training, which needs "
            "pretrain.steps above 0 and an orbitals() method. Provide those, or unset it."
        )
    read_determinants(run.baseline_from, problem.molecule)


def pretraining_target(problem: Problem, is_resumed: bool, store: Store = operator.call) -> Target:
    """In the run's precision. Every process must call this."""
    arrays = cluster.from_leader(
        lambda: (x := _expansion(problem, is_resumed, store)) and x.arrays()
    )
    if arrays:
        baseline, count = Baseline.from_arrays(arrays).astype(problem.dtype), _determinants(problem)
        if source := problem.settings.run.baseline_from:
            report_weight(source, baseline.weights[:count])
        return shared_out(baseline, count)
    arrays = cluster.from_leader(lambda: _hartree_fock(problem, store)._asdict())
    columns: Any = np.arange(problem.system.n_electrons, dtype=np.int32)[None]
    scales: Any = np.ones(columns.shape, problem.dtype)
    gaussians, lattice = GaussianOrbitals(**arrays), problem.molecule.lattice
    orbitals = BlochOrbitals.of(gaussians, lattice) if lattice else gaussians
    return Target(orbitals.astype(problem.dtype), columns, scales)


def _hartree_fock(problem: Problem, store: Store) -> GaussianOrbitals:
    molecule, settings, system = problem.molecule, problem.settings, problem.molecule.system(float)
    orbitals = cached_orbitals(
        problem.workdir.hartree_fock, molecule, settings.pretrain.basis, store
    )
    if not isinstance(settings.ansatz, Updatable) or system.n_electrons <= _MOST_TO_FIT_DELOCALISED:
        return orbitals
    points = initial_positions(np.random.default_rng(0), system, _POINTS_FOR_AN_ELECTRON)
    return localised(orbitals, system, points.reshape(-1, 3))


def state_targets(members: Sequence[Problem], store: Store) -> list[Target]:
    """CASSCF's roots, for some of a run's states. Every process must call this."""
    first = members[0]
    basis, count = first.settings.pretrain.basis, first.settings.system.states
    subject = first.workdir, first.molecule, basis, count, "pretrain.basis", store
    arrays = cluster.from_leader(lambda: [x.arrays() for x in cached_roots(*subject).baselines])
    baselines = (Baseline.from_arrays(arrays[x.state or 0]).astype(x.dtype) for x in members)
    size = _determinants(first)
    return [_by_column(shared_out(roots.leading(x, size), size)) for x in baselines]


def _by_column(target: Target) -> Target:
    """With an orbital for each column, so that all states' targets have one shape."""
    coefficients = target.orbitals.coefficients[:, target.columns.ravel()]
    columns: Any = np.arange(target.columns.size, dtype=np.int32).reshape(target.columns.shape)
    return Target(target.orbitals._replace(coefficients=coefficients), columns, target.scales)


def _expansion(problem: Problem, is_resumed: bool, store: Store) -> Baseline | None:
    """Several determinants, or None for Hartree-Fock's one."""
    settings, molecule, own = problem.settings, problem.molecule, problem.workdir.determinants
    source = settings.run.baseline_from
    if is_resumed:  # it keeps to its own copy, since the source may have changed or gone
        return read_determinants(own, molecule) if source or own.exists() else None
    baseline = read_determinants(source, molecule) if source else _for_open_shells(problem)
    if baseline:
        store(write_determinants, own, molecule, baseline)
    return baseline


def _for_open_shells(problem: Problem) -> Baseline | None:
    """For a broken bond, or a spin below the ground state's, a closed shell is a poor start."""
    molecule, basis = problem.molecule, problem.settings.pretrain.basis
    if molecule.lattice:
        return None
    gap = higher_spin_gap(molecule)
    apart = unpaired(molecule, basis, is_likely=gap < NEAR)
    if gap < 0 and problem.settings.train.spin_penalty and not (apart and apart.pairs > 1.5):
        # One determinant mixes such a state with others of its spin, as it does carbon's 1D with
        # 1S, and training is slow to remove those.
        size = abs(molecule.spin) + 2
        with contextlib.suppress(InputError):  # Hartree-Fock is still a start
            return Recipe(basis, size, size).solve(molecule)[0]
    return apart.baseline if apart else None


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
    def orbitals(params: Params, system: System, r: jax.Array) -> object:
        return problem.settings.ansatz.apply({"params": params}, system, r, method="orbitals")

    r = np.zeros((problem.system.n_electrons, 3), problem.dtype)
    return math.prod(jax.eval_shape(orbitals, problem.param_shapes, problem.system, r).shape[:-2])
