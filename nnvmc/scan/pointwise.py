"""A scan with an ansatz that takes one molecule: an ordinary run for each point, in turn."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from nnvmc import cluster
from nnvmc.build import Problem
from nnvmc.config.schema import Settings, resolve
from nnvmc.errors import InputError
from nnvmc.joint.plan import member_seed
from nnvmc.report.messages import reporting
from nnvmc.report.result import JointResult
from nnvmc.storage.checkpoint_folder import CheckpointFolder
from nnvmc.storage.files import write_json
from nnvmc.storage.workdir import Workdir
from nnvmc.stored_baseline import with_baseline
from nnvmc.systems.builtin import display_name
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.padding import Shape
from nnvmc.training import start_run
from nnvmc.warm_start import initial_params


def run_points(whole: Problem, warnings: list[str]) -> JointResult:
    problems = check_points(whole, _checked)
    with whole.workdir.locked():
        cluster.from_leader(lambda: _claim(whole.workdir))
        results = []
        for i, problem in enumerate(problems):
            # A point that has begun keeps its own start, wherever the directory has moved since.
            if cluster.from_leader(functools.partial(_has_begun, problem.workdir)):
                problem = _starting_from(None, problem)
            elif source := _last_fitting(problem, problems[:i]):
                problem = _starting_from(source, problem)
            with reporting(f"{i} {display_name(problem.molecule)}") as own:
                results.append(start_run(problem, own))
        result = JointResult.of(results, warnings)
        cluster.from_leader(lambda: _write(whole.workdir, whole.settings, result))
    return result


def check_points(whole: Problem, check: Callable[[Problem], Any]) -> list[Any]:
    """`check` of each point, which has a directory of its own but shares what it compiles."""
    checked = []
    for i, molecule in enumerate(whole.molecules):
        own: dict[str, Any] = {"system": _inline(molecule), "scan": {}}
        own["workdir"] = str(whole.workdir.points / str(i))
        own["seed"] = member_seed(whole.settings.run.seed, i)
        settings = resolve(whole.settings.config | own)
        checked.append(check(Problem(settings, molecule, programs=whole.programs)))
    return checked


def _checked(problem: Problem) -> Problem:
    """The last point is refused before the first is trained."""
    problem = with_baseline(problem)
    problem.check_trainable()
    cluster.from_leader(lambda: _has_begun(problem.workdir) or bool(initial_params(problem)))
    return problem


def _has_begun(workdir: Workdir) -> bool:
    return bool(CheckpointFolder(workdir).paths())


def _starting_from(source: str | None, problem: Problem) -> Problem:
    settings = resolve(problem.settings.config | {"init_from": source})
    return dataclasses.replace(problem, settings=settings)


def _last_fitting(problem: Problem, done: Sequence[Problem]) -> str | None:
    """The directory of the last point so far whose parameters fit."""

    def shapes(problem: Problem) -> Any:
        return Shape.of(problem.molecule), jax.tree.map(lambda x: x.shape, problem.param_shapes)

    fitting = (earlier for earlier in reversed(done) if shapes(earlier) == shapes(problem))
    return next((str(earlier.workdir.root) for earlier in fitting), None)


def _inline(molecule: Molecule) -> dict[str, Any]:
    pairs = zip(molecule.symbols, molecule.coords, strict=True)
    atoms = "; ".join(" ".join([symbol, *map(repr, point)]) for symbol, point in pairs)
    keys = {"molecule": atoms, "unit": "bohr", "charge": molecule.charge, "spin": molecule.spin}
    if molecule.ecp_elements:
        keys |= {"ecp": molecule.ecp, "ecp_elements": ",".join(molecule.ecp_elements)}
    return keys


def _claim(workdir: Workdir) -> None:
    others = workdir.checkpoints, workdir.solver_checkpoint, workdir.export, workdir.result
    if not workdir.points.exists() and any(path.exists() for path in others):
        raise InputError(
            f"{workdir.root} holds another run, which this scan would overwrite. Choose a new "
            "directory with --config.workdir."
        )


def _write(workdir: Workdir, settings: Settings, result: JointResult) -> None:
    write_json(workdir.config, settings.config)
    result.write(workdir.result)
