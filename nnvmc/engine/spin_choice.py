"""The spin of a run whose input states none, and the penalty that holds a run to its spin."""

import logging
import math
from collections.abc import Sequence
from typing import Any, Protocol

from nnvmc.chemistry.spin_states import NEAR, SpinChoice, ground_spin, higher_spin_gap
from nnvmc.config.effects import replaced
from nnvmc.config.schema import Settings
from nnvmc.systems.builtin import display_name
from nnvmc.systems.molecule import Molecule

_log = logging.getLogger(__name__)

_PENALTY_STEP = 0.1  # Ha. Round weights let the points of a scan share their programs.
_AMONG_EXCITED_STATES = 0.2  # Ha. It lifts a triplet by 11 eV, above the singlets that are bound.


class Input(Protocol):
    """A molecule as it was read."""

    @property
    def molecule(self) -> Molecule: ...

    @property
    def is_spin_stated(self) -> bool: ...


def with_ground_spins(readings: Sequence[Input], stored: Sequence[Molecule] = ()) -> list[Molecule]:
    """The molecules, with one spin for each species among those that state none.

    The `stored` ones, of the run that is to go on, keep theirs.
    """
    molecules = [reading.molecule for reading in readings]
    species: dict[tuple[str, int], list[int]] = {}
    for i in (i for i, reading in enumerate(readings) if not reading.is_spin_stated):
        species.setdefault(_species(molecules[i]), []).append(i)
    for kind, indices in species.items():
        kept = {
            i: stored[i].spin for i in indices if i < len(stored) and _species(stored[i]) == kind
        }
        if kept:
            choice = SpinChoice(kept[min(kept)], "the stored run has that")
        else:
            choice = ground_spin([molecules[i] for i in indices])
        name = display_name(molecules[indices[0]])
        _log.info("No spin is stated for %s. It gets system.spin=%d, since %s.", name, *choice)
        for i in indices:
            fields: dict[str, Any] = vars(molecules[i]) | {"spin": kept.get(i, choice.spin)}
            molecules[i] = Molecule.create(**fields)
    return molecules


def with_spin_penalty(settings: Settings, molecules: Sequence[Molecule]) -> Settings:
    """With a number for `train.spin_penalty`: unless it is set, what keeps higher spins out."""
    if settings.train.spin_penalty is not None:
        return settings
    gap, nearest = min((higher_spin_gap(x), i) for i, x in enumerate(molecules))
    weight = 0.0
    if gap < NEAR:
        # S(S + 1) grows by at least 2, so this lifts the higher spin by four times its lead.
        weight = round(_PENALTY_STEP * max(1, math.ceil(-2 * gap / _PENALTY_STEP)), 1)
        _log.info(
            "%s may have a higher spin near or below system.spin=%d, so train.spin_penalty=%g.",
            *(display_name(molecules[nearest]), molecules[nearest].spin, weight),
        )
    if settings.system.states > 1 and any(min(x.n_up, x.n_down) for x in molecules):
        weight = max(weight, _AMONG_EXCITED_STATES)
    train = settings.config["train"] | {"spin_penalty": weight}
    return replaced(settings, settings.config | {"train": train})


def _species(molecule: Molecule) -> tuple[str, int]:
    return molecule.formula, molecule.charge
