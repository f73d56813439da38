"""Measuring every molecule of a joint run, each in its own directory and with its own warnings."""

import dataclasses
from collections.abc import Callable
from typing import Any

from nnvmc import cluster, evaluation
from nnvmc.joint.plan import Plan
from nnvmc.report.messages import reporting
from nnvmc.report.plots import save_joint_plot
from nnvmc.report.result import JointResult
from nnvmc.storage.history import read_history
from nnvmc.storage.workdir import Workdir
from nnvmc.types import State


def evaluate_all(
    plan: Plan,
    workdir: Workdir,
    state_of: Callable[[int], State],
    n_steps: int,
    trained: evaluation.Trained,
    warnings: list[str],
) -> JointResult:
    """`state_of(i)` has molecule i's equilibrated walkers, padded as for `plan.member(i)`.

    No result is written until all are measured. Till then, each finished evaluation is the
    checkpoint from which it would resume.
    """
    indices = range(len(plan.names))
    own: list[list[str]] = [[] for _ in indices]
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
                arguments = plan.member(i), workdir.of_system(i), estimate, trained, own[i]
                results.append(evaluation.conclude(*arguments))
        result = JointResult.of(results, warnings)
        histories = [read_history(workdir.of_system(i).history) for i in indices]
        save_joint_plot(workdir.plot, histories, result)
        workdir.retire_result()
        result.write(workdir.result)
        return dataclasses.asdict(result)

    return JointResult.from_dict(cluster.from_leader(conclude))
