"""A dry run: every check of a new run, with nothing written."""

import dataclasses

from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.packed import Packed
from nnvmc.run.start import first


def rehearse(ensemble: Ensemble) -> dict[str, object]:
    """Refuse what the run would refuse, and describe its molecules and its model."""
    problem, settings = ensemble.problem, ensemble.problem.settings
    uncached = dataclasses.replace(settings, xla=dataclasses.replace(settings.xla, cache=False))
    with dataclasses.replace(problem, settings=uncached).activated():
        ensemble = first.prepared(ensemble)
        first.given_params(ensemble)
        laplacian = type(ensemble.problem.laplacian).__name__.lower()
        model = {"n_params": ensemble.problem.n_params, "laplacian": laplacian}
    if not isinstance(ensemble, Packed):
        return problem.molecule.summary() | model
    systems = [molecule.summary() for molecule in ensemble.molecules]
    return {"systems": systems, **model, "shapes": ensemble.shapes, "padding": ensemble.padding}
