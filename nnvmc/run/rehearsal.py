"""A dry run: every check of a new run, with nothing written."""

import dataclasses
from typing import Any

from nnvmc.engine.packed import Plan
from nnvmc.engine.problem import Problem
from nnvmc.run.start.pretraining_target import check_baseline_from
from nnvmc.run.start.stored_baseline import with_baseline
from nnvmc.run.start.warm_start import initial_params


def rehearse(problem: Problem) -> dict[str, Any]:
    """Refuse what the run would refuse, and describe its molecules and its model."""
    uncached = dataclasses.replace(problem.settings.xla, cache=False)
    settings = dataclasses.replace(problem.settings, xla=uncached)
    problem = dataclasses.replace(problem, settings=settings)
    with problem.activated():
        problem = with_baseline(problem)
        problem.check_trainable()
        check_baseline_from(problem)
        initial_params(problem)
        model = {
            "n_params": problem.n_params,
            "laplacian": type(problem.laplacian).__name__.lower(),
        }
    if not problem.others:
        return problem.molecule.summary() | model
    plan, systems = Plan(problem), [molecule.summary() for molecule in problem.molecules]
    return {"systems": systems} | model | {"shapes": plan.shapes, "padding": plan.padding}
