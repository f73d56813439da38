"""Which baseline a run uses.

Parameters fit only the very one that they were trained on. Solving again could flip an orbital's
sign, or rotate degenerate ones.
"""

import contextlib
import dataclasses
from typing import cast

from nnvmc.chemistry.baseline import Baseline
from nnvmc.config.schema import changed_keys
from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError
from nnvmc.runtime import cluster
from nnvmc.storage.newest import newest_parameters
from nnvmc.systems.conflicts import molecule_conflicts


def with_baseline(problem: Problem) -> Problem:
    """`problem` with the baseline of the run that it resumes or starts from, else a new one.

    Every process must call this.
    """
    if problem.recipe is None:
        return problem
    arrays = cluster.from_leader(
        lambda: cast(Baseline, _stored(problem) or problem.baseline).arrays()
    )
    return dataclasses.replace(problem, given_baseline=Baseline.from_arrays(arrays))


def _stored(problem: Problem) -> Baseline | None:
    for path in filter(None, (str(problem.workdir.root), problem.settings.run.init_from)):
        checkpoint = None
        with contextlib.suppress(InputError):  # whoever needs the parameters will say why
            checkpoint = newest_parameters(path)
        if checkpoint and not (
            molecule_conflicts(checkpoint.header.molecule, problem.molecule)
            or changed_keys(checkpoint.header.config["ansatz"], problem.settings.config["ansatz"])
        ):
            return checkpoint.baseline()
    return None
