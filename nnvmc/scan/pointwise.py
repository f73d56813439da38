"""A scan with an ansatz that takes one molecule: an ordinary run for each point, in turn."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import cast

import jax

from nnvmc.config.effects import Effect, overlaid, replaced
from nnvmc.config.schema import resolve
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.problem import Problem, readings_to_train
from nnvmc.errors import Warnings
from nnvmc.report.messages import reporting
from nnvmc.report.result import JointResult, Result
from nnvmc.run.driver import run
from nnvmc.run.opening import open_ensemble
from nnvmc.run.start import first
from nnvmc.run.start.warm_start import mismatch
from nnvmc.runtime import cluster
from nnvmc.scan.follow import gathered
from nnvmc.storage import claims
from nnvmc.storage.checkpoint_folder import CheckpointFolder
from nnvmc.systems.molecule import Molecule


def run_points(whole: Ensemble, warnings: Warnings) -> JointResult:
    points = []
    for i, (point, own) in enumerate(open_points(whole)):
        with reporting(whole.subject(i), own):  # the last is refused before the first is trained
            points.append((point := first.prepared(point), own))
            if not _has_begun(point.problem):
                first.given_params(point)
    with whole.problem.workdir.claim(claims.SCAN):
        cluster.from_leader(lambda: _begin(whole.problem))
        done: list[Problem] = []
        results = []
        for i, (point, own) in enumerate(points):
            problem, config = point.problem, point.problem.settings.config
            if not _has_begun(problem) and (source := _last_fitting(problem, done)):
                settings = replaced(problem.settings, config | {"init_from": source})
                problem = dataclasses.replace(problem, settings=settings)
            with reporting(whole.subject(i), own):
                results.append(cast(Result, run(Ensemble(problem, point.molecules), own)))
            done.append(problem)
        result = JointResult.of(results, warnings.lasting, warnings.passing)
        finish = functools.partial(_finish, whole.problem, done[-1], result)
        return JointResult.from_dict(cluster.json_from_leader(finish))


def open_points(whole: Ensemble, dry: bool = False) -> Iterator[tuple[Ensemble, Warnings]]:
    """Each has a directory and warnings of its own, but shares what it compiles."""
    scan = whole.problem.settings
    # A point that has begun keeps its own start, wherever the directory has moved since.
    stated = scan.stated - {"init_from"} | {"seed", "core_holes"}
    stated |= {f"system.{key}" for key in scan.config["system"]}
    for i, molecule in enumerate(whole.molecules):
        own = {"system": _inline(molecule), "scan": {}, "seed": whole.seed(scan.run.seed, i)}
        own["workdir"] = str(whole.problem.workdir.of_point(i).root)
        settings = dataclasses.replace(resolve(scan.config | own), stated=stated)
        with reporting(whole.subject(i)) as warnings:
            point = open_ensemble(settings, claims.TRAINING, readings_to_train, dry)
        problem = dataclasses.replace(point.problem, programs=whole.problem.programs)
        yield Ensemble(problem, point.molecules), warnings


def _has_begun(problem: Problem) -> bool:
    return cluster.from_leader(lambda: bool(CheckpointFolder(problem.workdir).paths()))


def _last_fitting(problem: Problem, done: Sequence[Problem]) -> str | None:
    """The directory of the last point so far whose parameters fit."""

    def shapes(problem: Problem) -> object:
        return jax.tree.map(lambda x: x.shape, problem.param_shapes)

    for earlier in reversed(done):
        if shapes(earlier) == shapes(problem) and not mismatch(earlier.molecule, problem):
            return str(earlier.workdir.root)
    return None


def _inline(molecule: Molecule) -> dict[str, object]:
    pairs = zip(molecule.symbols, molecule.coords, strict=True)
    atoms = "; ".join(" ".join([symbol, *map(repr, point)]) for symbol, point in pairs)
    keys = {"molecule": atoms, "unit": "bohr", "charge": molecule.charge, "spin": molecule.spin}
    if molecule.ecp_elements:
        keys |= {"ecp": molecule.ecp, "ecp_elements": ",".join(molecule.ecp_elements)}
    return keys


def _begin(whole: Problem) -> None:
    whole.workdir.of_point(0).create()
    whole.workdir.write_config(whole.settings.config)


def _finish(whole: Problem, last: Problem, result: JointResult) -> dict[str, object]:
    """The scan's record has the settings that its last point used, but for its own penalty."""
    config, used = whole.settings.config, last.workdir.read_config() or {}
    record = overlaid(config, used, Effect.PRETRAINING, Effect.TRAINING, Effect.SAMPLING)
    if whole.settings.train.spin_penalty is None:
        record["train"] = record["train"] | {"spin_penalty": None}
    whole.workdir.write_config(record)
    return gathered(whole.workdir, result).as_dict()
