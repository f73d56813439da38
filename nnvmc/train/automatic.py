"""`energy`: a training whose settings follow from the molecule, the device and the tolerance."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import jax
from ml_collections import ConfigDict

from nnvmc.config.components import default_name
from nnvmc.config.schema import Settings, own_copy, resolve
from nnvmc.config.statements import assign
from nnvmc.engine.problem import hamiltonian_suffix
from nnvmc.errors import InputError
from nnvmc.estimates.course import CHEMICAL_ACCURACY
from nnvmc.report.messages import labelled, muted
from nnvmc.report.result import Result
from nnvmc.report.units import format_millihartree
from nnvmc.run import recipe
from nnvmc.storage.digest import digest
from nnvmc.systems.builtin import builtins, display_name
from nnvmc.systems.elements import SYMBOLS
from nnvmc.systems.molecule import Molecule
from nnvmc.train import dry_run, train_since

_log = logging.getLogger(__name__)

_MOST_ELECTRONS_FOR_A_CPU = 6


class Request(NamedTuple):
    """The arguments of `nnvmc.energy`. None leaves one to the config, or to its default."""

    molecule: object
    tolerance: float | None
    minutes: float | None
    charge: int | None
    spin: int | None
    unit: str | None
    ecp: str | None
    observables: str | Sequence[str] | None
    workdir: str | os.PathLike | None
    states: int | None = None

    def run(self, config: ConfigDict | None, started: float) -> Result:
        return cast(Result, train_since(_announced(self.config(config)), started))

    def dry_run(self, config: ConfigDict | None) -> dict[str, object]:
        config = _announced(self.config(config))
        return dry_run(config) | {"workdir": os.fspath(config.workdir)}

    def config(self, base: ConfigDict | None, suffix: str = "") -> ConfigDict:
        """`base`, with the request as the user's statements, and the choices as defaults.

        The `suffix` ends the name of a default work directory.
        """
        config = own_copy(base)
        resolve(config)
        with labelled(""):
            assign(config, self._statements(), "user")
            settings = resolve(config)
            molecule = _read(settings)
            chosen = by_size = recipe.choices_by_size(settings, [molecule])
            if not (settings.system.ecp or molecule.ecp or "system.ecp" in settings.stated):
                chosen = recipe.pseudopotential([molecule], "Na") | chosen
            assign(config, chosen, "default")
            molecule = _read(settings := resolve(config))
            recipe.announce(by_size)
            # Always stated: a command without --minutes has no limit, whatever was stored.
            tolerance = settings.train.accuracy
            goals = {k: x for k, x in recipe.DISTANT_LIMITS.items() if k not in settings.stated} | {
                "train.tolerance": tolerance,
                "train.minutes": settings.train.minutes,
                "evaluate.error": settings.evaluate.error or recipe.ERROR_PER_TOLERANCE * tolerance,
            }
            assign(config, goals, "user")
            assign(config, recipe.choices(settings, [molecule]), "default")
            if "workdir" not in settings.stated:
                assign(config, {"workdir": workdir_for(settings, molecule) + suffix}, "default")
        return config

    def _statements(self) -> dict[str, object]:
        names = "molecule", "charge", "spin", "unit", "ecp", "states"
        keys = {f"system.{x}": getattr(self, x) for x in names}
        keys |= {"train.tolerance": self.tolerance, "train.minutes": self.minutes}
        keys |= {"evaluate.observables": self.observables, "workdir": self.workdir}
        stated = {key: value for key, value in keys.items() if value is not None}
        if str(self.ecp).lower() == "none" and self.ecp is not None:
            stated |= {"system.ecp": None, "system.ecp_elements": None}
        return stated


def _read(settings: Settings) -> Molecule:
    if not settings.system.molecule.strip():
        raise InputError("The molecule is empty. Give a file, a built-in name or inline atoms.")
    with muted():  # the run will read it again, and say all that there is to say
        return settings.system.read_one().molecule


def workdir_for(settings: Settings, molecule: Molecule) -> str:
    """Named as the user named the molecule. Other input for the same name gets another."""
    system, text = settings.system, settings.system.molecule.strip()
    if text in builtins() or text in SYMBOLS or molecule.is_gas:
        parts = [text]
    elif os.path.exists(os.path.expanduser(text)):
        parts = [Path(text).stem]
    else:
        parts = [
            display_name(molecule.all_electron),
            digest(molecule.symbols, molecule.coords, *filter(None, [system.cell]))[:6],
        ]
    stated: dict[str, object] = {
        "frame": system.frame,
        "charge": system.charge,
        "spin": system.spin,
    }
    stated |= {x: getattr(system, x) for x in ("electrons", "rs", "supercell", "twist")}
    parts += [f"{name}{value}" for name, value in stated.items() if value is not None]
    parts += [molecule.ecp] if molecule.ecp else []
    name = settings.config["ansatz"]["name"]
    parts += [name] if name != default_name("ansatz") else []
    parts += [f"seed{settings.run.seed}"] if settings.run.seed else []
    name = "_".join(parts) + hamiltonian_suffix(settings)
    return "runs/" + re.sub(r"[^\w.+-]+", "_", name.lower())


@labelled("")
def _announced(config: ConfigDict) -> ConfigDict:
    molecule = _read(settings := resolve(config))
    train, error = settings.train, settings.evaluate.error
    cores = (
        f"{molecule.ecp} on {', '.join(molecule.ecp_elements)}" if molecule.ecp else "all electrons"
    )
    _log.info(
        "Goal: within %s of the exact energy with %s, and an error bar of %s%s.",
        *(format_millihartree(train.tolerance or 0), cores, format_millihartree(error or 0)),
        f", in at most {train.minutes:g} minutes" if train.minutes else "",
    )
    n_electrons = molecule.n_up + molecule.n_down
    is_demanding = (train.tolerance or 0) < 2 * CHEMICAL_ACCURACY
    if jax.default_backend() == "cpu" and n_electrons > _MOST_ELECTRONS_FOR_A_CPU and is_demanding:
        _log.info(
            "There is no GPU, and for %d electrons that is probably out of reach on a CPU. A "
            "forecast follows once the training is under way.",
            n_electrons,
        )
    return config
