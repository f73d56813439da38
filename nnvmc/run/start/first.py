"""The parameters and walkers that a command starts from, and the checks of a new run."""

import dataclasses
from typing import NamedTuple, cast

from nnvmc.engine.checks import check_step
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.states import fresh_params, fresh_walkers
from nnvmc.report import tensorboard
from nnvmc.run.burn_in import steps_for_trained
from nnvmc.run.start.pretraining_target import check_baseline_from, check_pretraining
from nnvmc.run.start.stored_baseline import with_baseline
from nnvmc.run.start.warm_start import initial_params
from nnvmc.runtime import cluster, parallel
from nnvmc.storage.checkpoint import Checkpoint
from nnvmc.types import Params, Transferable, Walkers


class Start(NamedTuple):
    """On the host."""

    params: Params
    walkers: list[Walkers]  # of each member
    burn_in: int  # the steps that those still need


def prepared(ensemble: Ensemble) -> Ensemble:
    """With its baseline, unless it could not be trained. Every process must call this."""
    settings = ensemble.problem.settings
    if isinstance(settings.ansatz, Transferable):
        for molecule in ensemble.molecules:
            settings.ansatz.check(molecule)
    ensemble = dataclasses.replace(ensemble, problem=with_baseline(ensemble.problem))
    parallel.check_walkers_divide(settings.sampler.walkers)
    if settings.train.steps:
        check_step(ensemble.problem)
    if settings.run.tensorboard:
        tensorboard.check_installed()
    check_pretraining(ensemble)
    return ensemble


def given_params(ensemble: Ensemble) -> Params | None:
    """Those of a new run's `init_from`. A start that it cannot use is refused."""
    cluster.from_leader(lambda: check_baseline_from(ensemble))
    return cluster.from_leader(lambda: initial_params(ensemble.problem))


def fresh(ensemble: Ensemble, params: Params | None) -> Start:
    problem, sampler = ensemble.problem, ensemble.problem.settings.sampler
    walkers = [
        fresh_walkers(member, sampler.walkers, ensemble.seed(problem.settings.run.seed, i))
        for i, member in enumerate(ensemble.members)
    ]
    if params is None:
        return Start(fresh_params(problem), walkers, sampler.burn_in)
    return Start(params, walkers, steps_for_trained(problem, cold=True))


def stored(ensemble: Ensemble, checkpoint: Checkpoint) -> Start:
    """With as many walkers as the config asks for."""
    problem, header, sampler = (
        ensemble.problem,
        checkpoint.header,
        ensemble.problem.settings.sampler,
    )
    own = map(checkpoint.of_system, range(len(ensemble.members)))
    walkers = [cast(Walkers, x.walkers(sampler.walkers, problem.dtype)) for x in own]
    burn_in = sampler.burn_in
    if header.stage == "train":
        is_resized = header.config["sampler"]["walkers"] != sampler.walkers
        burn_in = steps_for_trained(problem, cold=False) * is_resized
    return Start(checkpoint.iterate(problem.param_shapes), walkers, burn_in)
