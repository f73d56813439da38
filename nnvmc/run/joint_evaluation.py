"""Measuring every molecule of a joint run, each in its own directory and with its own warnings."""

from collections.abc import Callable
from typing import Any

from nnvmc.engine.packed import Plan
from nnvmc.errors import Warnings
from nnvmc.report.messages import reporting
from nnvmc.report.plots import save_joint_plot
from nnvmc.report.result import JointResult
from nnvmc.run import conclusion, evaluation
from nnvmc.runtime import cluster
from nnvmc.storage.checkpoint import Header
from nnvmc.storage.history import read_history
from nnvmc.types import State


def evaluate_all(
    plan: Plan,
    header: Header,
    state_of: Callable[[int], State],
    n_steps: int,
    seed: int | None,
    warnings: Warnings,
) -> JointResult:
    """`state_of(i)` has molecule i's equilibrated walkers, padded as for `plan.member(i)`.

    No result is written until all are measured. Till then, each finished evaluation is the
    checkpoint from which it would resume.
    """
    indices, workdir = range(len(plan.names)), plan.problem.workdir
    own = [Warnings() for _ in indices]
    estimates = []
    for i in indices:
        cluster.from_leader(workdir.of_system(i).create)
        with reporting(plan.names[i], own[i]):
            measured = n_steps and evaluation.measure(
                plan.member(i), state_of(i), n_steps, workdir.of_system(i)
            )
        estimates.append(measured or None)

    def conclude() -> dict[str, Any]:
        results = []
        for i, estimate in enumerate(estimates):
            with reporting(plan.names[i], own[i]):
                arguments = plan.member(i), workdir.of_system(i), header, estimate, seed, own[i]
                results.append(conclusion.conclude(*arguments))
        earlier = JointResult.read(workdir.result)
        if not earlier or earlier.steps != header.training_steps:
            workdir.retire_result()
        lasting = [
            *(earlier.lasting_warnings if earlier else ()),
            *header.warnings,
            *warnings.lasting,
        ]
        passing = [*warnings.passing, *conclusion.training_warnings(workdir, header)]
        result = JointResult.of(results, lasting, passing)
        histories = [read_history(workdir.of_system(i).history) for i in indices]
        save_joint_plot(workdir.plot, histories, result)
        result.write(workdir.result)
        return result.as_dict()

    return JointResult.from_dict(cluster.json_from_leader(conclude))
