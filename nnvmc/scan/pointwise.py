"""A scan with an ansatz that takes one molecule: an ordinary run for each point, in turn."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import cast

import jax

from nnvmc.config.effects import Effect, overlaid, replaced
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.problem import Problem
from nnvmc.errors import Warnings
from nnvmc.report.messages import reporting
from nnvmc.report.result import JointResult, Result
from nnvmc.run.driver import run
from nnvmc.run.point import open_point
from nnvmc.run.start import first
from nnvmc.run.start.warm_start import mismatch
from nnvmc.runtime import cluster
from nnvmc.scan.follow import gathered
from nnvmc.storage import claims
from nnvmc.storage.checkpoint_folder import CheckpointFolder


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
                results.append(cast(Result, run(dataclasses.replace(point, problem=problem), own)))
            done.append(problem)
        result = JointResult.of(results, warnings.lasting, warnings.passing)
        finish = functools.partial(_finish, whole.problem, done[-1], result)
        return JointResult.from_dict(cluster.json_from_leader(finish))


def open_points(whole: Ensemble, dry: bool = False) -> Iterator[tuple[Ensemble, Warnings]]:
    """Each has a directory and warnings of its own, but shares what it compiles."""
    for i, molecule in enumerate(whole.molecules):
        seed, folder = (
            whole.seed(whole.problem.settings.run.seed, i),
            whole.problem.workdir.of_point(i),
        )
        with reporting(whole.subject(i)) as warnings:
            point = open_point(whole.problem, molecule, folder, {"seed": seed}, dry)
        yield point, warnings


def _has_begun(problem: Problem) -> bool:
    return cluster.from_leader(lambda: bool(CheckpointFolder(problem.workdir).paths()))


def _last_fitting(problem: Problem, done: Sequence[Problem]) -> str | None:
    """The directory of the last point so far whose parameters fit."""

    def shapes(problem: Problem) -> object:
        return jax.tree.map(lambda x: x.shape, problem.param_shapes)

    # States cross, so each point of an excited scan must find its own lowest.
    for earlier in reversed(done if problem.settings.system.states == 1 else ()):
        if shapes(earlier) == shapes(problem) and not mismatch(earlier.molecule, problem):
            return str(earlier.workdir.root)
    return None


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
