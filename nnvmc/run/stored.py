"""Opening a stored run, to use or measure its wave function."""

import dataclasses
import logging
import os
from collections.abc import Sequence

import numpy as np

from nnvmc.config.components import unimported
from nnvmc.config.options import Option
from nnvmc.config.schema import Config, resolve
from nnvmc.engine import memory
from nnvmc.engine.additions import check_additions
from nnvmc.engine.checks import check_same_programs
from nnvmc.engine.packed import ensemble_of
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import fresh_walkers, new_state
from nnvmc.errors import InputError
from nnvmc.layers.precision import dtype_of
from nnvmc.observables import suitable_names
from nnvmc.report.messages import reporting
from nnvmc.report.result import JointResult, Result
from nnvmc.run import conclusion, evaluation
from nnvmc.run.burn_in import burn_in, steps_for_trained
from nnvmc.runtime import cluster, parallel
from nnvmc.storage import claims
from nnvmc.storage.checkpoint import Checkpoint, Header
from nnvmc.storage.newest import newest_parameters
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.builtin import display_name
from nnvmc.systems.molecule import Molecule
from nnvmc.types import Count, Natural, State

_log = logging.getLogger(__name__)

_DEFAULT_STEPS = 1000
_MOST_NAMES_SHOWN = 12


def open_run(
    path: str | os.PathLike,
    allow_import: bool,
    walkers: int | None = None,
    precision: str | None = None,
    system: int | str | None = None,
    state: int = 0,
) -> tuple[Problem, Checkpoint]:
    """A stored run's newest parameters, and the problem of one `state` of one `system`."""
    checkpoint = newest_parameters(path)
    checkpoint = checkpoint.of_state(member := trained_as(path, checkpoint.header, state))
    checkpoint = checkpoint.of_system(system_index(checkpoint.header.molecules, system))
    return stored_problem(checkpoint, member, allow_import, walkers, precision), checkpoint


def stored_problem(
    checkpoint: Checkpoint,
    member: int,
    allow_import: bool,
    walkers: int | None = None,
    precision: str | None = None,
) -> Problem:
    """Of the checkpoint of one molecule and one state, which was trained as that `member`."""
    problem = _problem(checkpoint, allow_import, walkers, {"observables": ""}, precision)
    return dataclasses.replace(problem, state=member or None)


def trained_as(path: str | os.PathLike, header: Header, state: int) -> int:
    """A state's place in the training, from its place by energy where a result gives that."""
    if not isinstance(state, int | np.integer) or not 0 <= state < header.n_states:
        held = "the ground state alone" if header.n_states == 1 else f"0 to {header.n_states - 1}"
        raise InputError(f"There is no state {state!r}: this run has {held}. See system.states.")
    result = Result.read(Workdir(path).result)
    if result and result.steps == header.step and len(result.states or ()) == header.n_states:
        return int((result.states or [])[state]["folder"].rpartition("/")[2])
    return int(state)


def system_index(molecules: Sequence[Molecule], system: int | str | None) -> int:
    names = [display_name(molecule) for molecule in molecules]
    matches = [
        i for i, x in enumerate(molecules) if system in (None, i, str(i), names[i], x.formula)
    ]
    if len(matches) != 1:
        listed = ", ".join(f"{i} ({name})" for i, name in enumerate(names[:_MOST_NAMES_SHOWN]))
        raise InputError(
            f"{len(matches)} of this run's molecules match system={system!r}. Give system= or "
            f"--system one number: {listed}{', ...' * (len(names) > _MOST_NAMES_SHOWN)}."
        )
    return matches[0]


def _problem(
    checkpoint: Checkpoint,
    allow_import: bool,
    walkers: int | None,
    measuring: Config,
    precision: str | None = None,
    workdir: Workdir | None = None,
) -> Problem:
    """`measuring` replaces keys of the section `evaluate`."""
    # The optimiser plays no part from here on, so its class need not be importable.
    config: Config = checkpoint.header.config | {"optimizer": {}}
    if workdir:  # which may have moved, or have been asked for another tolerance since
        asked = (workdir.read_config() or config).get("train", {})
        config["train"] = config["train"] | {"tolerance": asked.get("tolerance")}
        config["workdir"] = str(workdir.root)
    if config["laplacian"]["name"] == "folx":
        config["laplacian"] = {}
    # The cheaper modes are for training alone.
    config["precision"] = precision or dtype_of(config["precision"]).name
    if walkers is not None:
        config["sampler"] = config["sampler"] | {"walkers": walkers}
    config["evaluate"] = config["evaluate"] | measuring
    for key, target in unimported(config):
        if not allow_import and not (key == "evaluate.observables" and "observables" in measuring):
            raise InputError(
                f"This run's {key} has {target}, and importing that would run its code. If you "
                "trust it, pass allow_import=True, or --allow_import to the command."
            )
    problem = Problem(resolve(config), checkpoint.header.molecule)
    if problem.recipe:
        problem = dataclasses.replace(problem, given_baseline=checkpoint.of_state(0).baseline())
    return problem


def equilibrated_state(
    problem: Problem, checkpoint: Checkpoint, n_walkers: int, seed: int
) -> State:
    """The stored parameters, with independent walkers drawn from their |psi|^2."""
    walkers = checkpoint.walkers(n_walkers, problem.dtype)
    n_steps = steps_for_trained(problem, cold=walkers is None)
    walkers = walkers or fresh_walkers(problem, n_walkers, seed)
    params = checkpoint.archive.restore("params", problem.param_shapes)
    key = np.random.SeedSequence(seed).generate_state(2)
    return burn_in(problem, new_state(key, params, problem.padded(walkers)), n_steps)


def evaluate_run(
    path: str | os.PathLike,
    steps: int | None,
    walkers: int | None,
    seed: int | None,
    allow_import: bool,
    observables: str | Sequence[str] | None = None,
    basis: str | None = None,
) -> Result | JointResult:
    """Measure a stored run afresh, and add that to its result. None keeps the run's own setting."""
    workdir = Workdir(path)
    if not workdir.root.is_dir():
        raise InputError(f"{path} does not exist. Give a run's work directory, or a checkpoint.")
    for name, kind, value in ("steps", Count, steps), ("seed", Natural, seed):
        Option(kind | None, None).check(name, value)
    with reporting() as warnings:
        checkpoint = newest_parameters(path)
        measuring: Config = {"basis": basis} if basis else {}
        if observables is not None:
            is_periodic = bool(checkpoint.header.molecule.lattice)
            names = suitable_names(observables, "--observables", is_periodic)
            own = checkpoint.header.config["evaluate"]["steps"]
            measuring |= {"observables": ",".join(names), "steps": own or _DEFAULT_STEPS}
        problem = _problem(checkpoint, allow_import, walkers, measuring, workdir=workdir)
        if basis and "orbitals" not in problem.observables:
            raise InputError("--basis is that of the natural orbitals. Add --observables=orbitals.")
        check_additions(problem.settings, checkpoint.header.molecules)
        settings, header = problem.settings, checkpoint.header
        seed = settings.run.seed if seed is None else seed
        # Beside an `evaluate.error`, the run's steps are only a distant limit.
        own_steps = None if settings.evaluate.error else settings.evaluate.steps
        n_steps = steps or own_steps or _DEFAULT_STEPS
        n_walkers = settings.sampler.walkers

        with problem.activated(), workdir.claim(claims.TRAINING):
            flags: dict[str, object] = {"--steps": n_steps, "--walkers": walkers, "--seed": seed}
            flags |= {"--observables": problem.observables, "--basis": basis}
            cluster.check_same(flags | {"the run": dataclasses.asdict(checkpoint.header)})
            parallel.check_walkers_divide(n_walkers)
            check_same_programs(problem)
            ensemble = ensemble_of(problem, header.molecules, header.joined)
            if problem.recipe:
                each = map(checkpoint.of_state, range(header.n_states))
                ensemble = ensemble.with_baselines([x.baseline() for x in each])
            memory.check_state_fits(ensemble.members)
            states = (
                equilibrated_state(x, checkpoint.of_member(i), n_walkers, ensemble.seed(seed, i))
                for i, x in enumerate(ensemble.members)
            )
            measured = evaluation.measure(ensemble, states, n_steps)
            result = conclusion.conclude(ensemble, header, measured, seed, warnings)
        _log.info("\n%s", result)
    return result
