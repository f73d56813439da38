"""`init_from`: a new run that starts from another run's parameters."""

import logging

from nnvmc.build import Problem
from nnvmc.config.schema import changed_keys
from nnvmc.errors import InputError
from nnvmc.storage.newest import newest_parameters
from nnvmc.systems.builtin import display_name
from nnvmc.types import Params

_log = logging.getLogger(__name__)


def initial_params(problem: Problem) -> Params | None:
    """The parameters that `init_from` names, on the host; None if it is unset."""
    path = problem.settings.run.init_from
    if path is None:
        return None
    try:
        source = newest_parameters(path)
    except InputError as error:
        raise InputError(f"init_from: {error}") from None
    header, old, new = source.header, source.header.molecule, problem.molecule
    changes = changed_keys(header.config["ansatz"], problem.settings.config["ansatz"])
    for key, (theirs, ours) in changes.items():
        raise InputError(
            f"init_from: {path} has ansatz.{key}={theirs}, and this run has {ours}. Give both the "
            "same ansatz."
        )
    try:
        params = source.archive.restore("params", problem.param_shapes)
    except InputError:
        raise InputError(
            f"init_from: the parameters in {path} do not fit. They are for {len(old.symbols)} "
            f"nuclei with {old.n_up} up and {old.n_down} down electrons, and this run has "
            f"{len(new.symbols)} with {new.n_up} and {new.n_down}. Start from a run with the same "
            f"counts{', size of baseline' if problem.recipe else ''} and model code, or unset "
            "init_from."
        ) from None
    _log.info(
        "Starting from %s: %s after %d training steps.",
        *(source.archive.path, display_name(old), header.training_steps),
    )
    return params
