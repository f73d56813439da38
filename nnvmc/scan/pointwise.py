"""A scan with an ansatz that takes one molecule: an ordinary run for each point, in turn."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from nnvmc.config.effects import Effect, overlaid, replaced
from nnvmc.config.schema import resolve
from nnvmc.engine.packed import member_seed
from nnvmc.engine.problem import Problem, readings_to_train
from nnvmc.errors import Warnings
from nnvmc.report.messages import reporting
from nnvmc.report.result import JointResult
from nnvmc.run.driver import start_run
from nnvmc.run.opening import open_problem
from nnvmc.run.start.stored_baseline import with_baseline
from nnvmc.run.start.warm_start import initial_params, mismatch
from nnvmc.runtime import cluster
from nnvmc.scan.follow import gathered
from nnvmc.storage import claims
from nnvmc.storage.checkpoint_folder import CheckpointFolder
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.builtin import display_name
from nnvmc.systems.molecule import Molecule


def run_points(whole: Problem, warnings: Warnings) -> JointResult:
    problems: list[Problem] = []
    workdir, own = whole.workdir, []
    for problem, its_warnings in open_points(whole):
        with reporting(_subject(len(problems), problem.molecule), its_warnings):
            problems.append(_checked(problem))
        own.append(its_warnings)
    with workdir.claim(claims.SCAN):
        cluster.from_leader(lambda: _begin(whole))
        results = []
        for i, problem in enumerate(problems):
            is_new = not cluster.from_leader(functools.partial(_has_begun, problem.workdir))
            if is_new and (source := _last_fitting(problem, problems[:i])):
                settings = replaced(
                    problem.settings, problem.settings.config | {"init_from": source}
                )
                problem = dataclasses.replace(problem, settings=settings)
            with reporting(_subject(i, problem.molecule), own[i]):
                results.append(start_run(problem, own[i]))
        result = JointResult.of(results, warnings.lasting, warnings.passing)
        finish = functools.partial(_finish, whole, problems[-1], result)
        return JointResult.from_dict(cluster.json_from_leader(finish))


def open_points(whole: Problem, dry: bool = False) -> Iterator[tuple[Problem, Warnings]]:
    """Each has a directory and warnings of its own, but shares what it compiles."""
    # A point that has begun keeps its own start, wherever the directory has moved since.
    stated = {key for key in whole.settings.stated if key != "init_from"} | {"seed", "core_holes"}
    stated |= {f"system.{key}" for key in whole.settings.config["system"]}
    for i, molecule in enumerate(whole.molecules):
        own: dict[str, Any] = {"system": _inline(molecule), "scan": {}}
        own["workdir"] = str(whole.workdir.of_point(i).root)
        own["seed"] = member_seed(whole.settings.run.seed, i)
        settings = resolve(whole.settings.config | own)
        settings = dataclasses.replace(settings, stated=frozenset(stated))
        with reporting(_subject(i, molecule)) as warnings:
            problem = open_problem(settings, claims.TRAINING, readings_to_train, dry)
        yield dataclasses.replace(problem, programs=whole.programs), warnings


def _subject(index: int, molecule: Molecule) -> str:
    return f"{index} {display_name(molecule)}"


def _checked(problem: Problem) -> Problem:
    """The last point is refused before the first is trained."""
    problem = with_baseline(problem)
    problem.check_trainable()
    cluster.from_leader(lambda: _has_begun(problem.workdir) or bool(initial_params(problem)))
    return problem


def _has_begun(workdir: Workdir) -> bool:
    return bool(CheckpointFolder(workdir).paths())


def _last_fitting(problem: Problem, done: Sequence[Problem]) -> str | None:
    """The directory of the last point so far whose parameters fit."""

    def shapes(problem: Problem) -> Any:
        return jax.tree.map(lambda x: x.shape, problem.param_shapes)

    for earlier in reversed(done):
        if shapes(earlier) == shapes(problem) and not mismatch(earlier.molecule, problem):
            return str(earlier.workdir.root)
    return None


def _inline(molecule: Molecule) -> dict[str, Any]:
    pairs = zip(molecule.symbols, molecule.coords, strict=True)
    atoms = "; ".join(" ".join([symbol, *map(repr, point)]) for symbol, point in pairs)
    keys = {"molecule": atoms, "unit": "bohr", "charge": molecule.charge, "spin": molecule.spin}
    if molecule.ecp_elements:
        keys |= {"ecp": molecule.ecp, "ecp_elements": ",".join(molecule.ecp_elements)}
    return keys


def _begin(whole: Problem) -> None:
    whole.workdir.of_point(0).create()
    whole.workdir.write_config(whole.settings.config)


def _finish(whole: Problem, last: Problem, result: JointResult) -> dict[str, Any]:
    """The scan's record has the settings that its last point used, but for its own penalty."""
    config, used = whole.settings.config, last.workdir.read_config() or {}
    record = overlaid(config, used, Effect.PRETRAINING, Effect.TRAINING, Effect.SAMPLING)
    if whole.settings.train.spin_penalty is None:
        record["train"] = record["train"] | {"spin_penalty": None}
    whole.workdir.write_config(record)
    return gathered(whole.workdir, result).as_dict()
