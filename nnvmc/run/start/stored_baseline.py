"""Which baseline a run uses.

Parameters fit only the very one that they were trained on. Solving again could flip an orbital's
sign, or rotate degenerate ones.
"""

import contextlib
from typing import cast

from nnvmc.chemistry import roots
from nnvmc.chemistry.baseline import Baseline
from nnvmc.chemistry.recipe import Recipe
from nnvmc.config.schema import changed_keys
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError
from nnvmc.runtime import cluster
from nnvmc.storage.newest import newest_parameters
from nnvmc.systems.conflicts import molecule_conflicts
from nnvmc.types import Arrays


def baselines_of(ensemble: Ensemble) -> list[Baseline]:
    """Each owner's: that of the run which it resumes or starts from, else a new one.

    Every process must call this.
    """

    def find() -> list[Arrays]:
        found = [_stored(x) or x.given_baseline for x in ensemble.owners]
        if len(found) > 1 and not all(found):
            problem, basis = ensemble.problem, cast(Recipe, ensemble.problem.recipe).basis
            new = roots.solve(problem.molecule, basis, len(found), "ansatz.basis").baselines
            found = [x or y for x, y in zip(found, new, strict=True)]
        return [cast(Baseline, x or ensemble.problem.baseline).arrays() for x in found]

    return [*map(Baseline.from_arrays, cluster.from_leader(find))]


def _stored(problem: Problem) -> Baseline | None:
    for path in filter(None, (str(problem.workdir.root), problem.settings.run.init_from)):
        checkpoint = None
        with contextlib.suppress(InputError):  # whoever needs the parameters will say why
            checkpoint = newest_parameters(path)
        if checkpoint and not (
            molecule_conflicts(checkpoint.header.molecule, problem.molecule)
            or changed_keys(checkpoint.header.config["ansatz"], problem.settings.config["ansatz"])
            or checkpoint.header.n_states <= (problem.state or 0)
        ):
            return checkpoint.of_state(problem.state or 0).baseline()
    return None
