"""`init_from`: a new run that starts from another run's parameters."""

import dataclasses
import logging

import jax

from nnvmc.build import Problem
from nnvmc.config.schema import changed_keys
from nnvmc.errors import InputError
from nnvmc.storage.archive import Archive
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
    changes.pop("determinant_penalty", None)  # which does not enter psi
    is_narrowed = changes.get("single_molecule") == (False, True)
    if is_narrowed:
        del changes["single_molecule"]
    for key, (theirs, ours) in changes.items():
        raise InputError(
            f"init_from: {path} has ansatz.{key}={theirs}, and this run has {ours}. Give both the "
            "same ansatz."
        )
    try:
        if is_narrowed:
            params = _for_single_molecule(problem, source.archive)
        else:
            params = source.archive.restore("params", problem.param_shapes)
    except InputError:
        raise InputError(
            f"init_from: the parameters in {path} do not fit. They are for {len(old.symbols)} "
            f"nuclei with {old.n_up} up and {old.n_down} down electrons, and this run has "
            f"{len(new.symbols)} with {new.n_up} and {new.n_down}. Start from a run with the same "
            f"counts{', size of baseline' if problem.recipe else ''} and model code, or unset "
            "init_from."
        ) from None
    subject = f"{len(header.molecules)} molecules" if header.others else display_name(old)
    _log.info(
        "Starting from %s: %s after %d training steps.",
        *(source.archive.path, subject, header.training_steps),
    )
    return params


def _for_single_molecule(problem: Problem, archive: Archive) -> Params:
    whole = problem.settings.ansatz.clone(single_molecule=False)
    settings = dataclasses.replace(problem.settings, ansatz=whole)
    params = archive.restore("params", Problem(settings, problem.molecule).param_shapes)
    convert = jax.jit(whole.for_single_molecule)
    return jax.device_get(convert(params, problem.host_system(problem.dtype)))
