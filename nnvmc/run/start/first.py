"""The parameters and walkers that a command starts from, and the checks of a new run."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from nnvmc.engine.checks import check_step
from nnvmc.engine.ensemble import Ensemble
from nnvmc.engine.states import fresh_params, fresh_walkers
from nnvmc.report import tensorboard
from nnvmc.run.burn_in import steps_for_trained
from nnvmc.run.start.pretraining_target import check_baseline_from, check_pretraining
from nnvmc.run.start.stored_baseline import baselines_of
from nnvmc.run.start.warm_start import initial_params
from nnvmc.runtime import cluster, parallel
from nnvmc.storage.checkpoint import Checkpoint
from nnvmc.types import Params, Transferable, Walkers


class Start(NamedTuple):
    """On the host."""

    params: Params
    walkers: list[Walkers]  # of each member
    burn_in: int  # the steps that those still need
    new_states: Sequence[int] = ()  # of several, those whose parameters are random


def prepared(ensemble: Ensemble) -> Ensemble:
    """With its baseline, unless it could not be trained. Every process must call this."""
    settings = ensemble.problem.settings
    if isinstance(settings.ansatz, Transferable):
        for molecule in ensemble.molecules:
            settings.ansatz.check(molecule)
    if ensemble.problem.recipe:
        ensemble = ensemble.with_baselines(baselines_of(ensemble))
    parallel.check_walkers_divide(settings.sampler.walkers)
    if settings.train.steps:
        check_step(ensemble.problem)
    if settings.run.tensorboard:
        tensorboard.check_installed()
    check_pretraining(ensemble)
    return ensemble


def given_params(ensemble: Ensemble) -> list[Params]:
    """Those of a new run's `init_from`, by owner. A start that it cannot use is refused."""
    cluster.from_leader(lambda: check_baseline_from(ensemble))
    found = cluster.from_leader(lambda: [initial_params(x) for x in ensemble.owners])
    return [x for x in found if x is not None]


def fresh(ensemble: Ensemble, given: Sequence[Params]) -> Start:
    problem = ensemble.problem
    n_steps = steps_for_trained(problem, cold=True) if given else problem.settings.sampler.burn_in
    return _filled_up(ensemble, given, [], n_steps)


def stored(ensemble: Ensemble, checkpoint: Checkpoint) -> Start:
    """With as many walkers as the config asks for."""
    problem, header = ensemble.problem, checkpoint.header
    sampler, is_extended = problem.settings.sampler, len(ensemble.owners) > header.n_states
    own = map(checkpoint.of_member, range(max(header.n_states, len(header.molecules))))
    walkers = [cast(Walkers, x.walkers(sampler.walkers, problem.dtype)) for x in own]
    burn_in = sampler.burn_in
    if header.stage == "train" and not is_extended:
        is_resized = header.config["sampler"]["walkers"] != sampler.walkers
        burn_in = steps_for_trained(problem, cold=False) * is_resized
    params = []
    for k, owner in enumerate(ensemble.owners[: header.n_states]):
        state, shapes = checkpoint.of_state(k), owner.param_shapes
        # With further states all optimisers start afresh, and so from the best parameters.
        params.append(
            state.archive.restore("params", shapes) if is_extended else state.iterate(shapes)
        )
    start = _filled_up(ensemble, params, walkers, burn_in)
    is_begun = header.stage == "train" or not start.new_states
    return start if is_begun else start._replace(new_states=range(len(ensemble.owners)))


def _filled_up(
    ensemble: Ensemble, params: Sequence[Params], walkers: Sequence[Walkers], burn_in: int
) -> Start:
    """With random parameters and fresh walkers for whoever has none."""
    settings, owners = ensemble.problem.settings, ensemble.owners
    new = range(len(params), len(owners))
    keys = (ensemble.key(k) if k else None for k in new)
    params = [*params, *map(fresh_params, owners[len(params) :], keys)]
    more = [
        fresh_walkers(member, settings.sampler.walkers, ensemble.seed(settings.run.seed, i))
        for i, member in list(enumerate(ensemble.members))[len(walkers) :]
    ]
    return Start(ensemble.of_all(params), [*walkers, *more], burn_in, new if owners[1:] else ())
