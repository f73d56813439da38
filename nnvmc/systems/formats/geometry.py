"""What a source of atoms says, before units and defaults are applied."""

import dataclasses
from typing import NamedTuple

from nnvmc.errors import InputError

MAX_ATOMS = 1000


class SpinHint(NamedTuple):
    """Words that speak of the spin without settling it."""

    words: str
    readings: tuple[int, ...]  # as N_up - N_down; at most one fits the number of electrons


@dataclasses.dataclass(frozen=True)
class Geometry:
    """A field that the source does not state is None."""

    symbols: list[str]
    coords: list[list[float]]
    unit: str | None = None
    charge: int | None = None
    spin: int | None = None
    spin_hint: SpinHint | None = None
    periodic: bool = False


def check_atom_count(source: str, count: int) -> None:
    if not 1 <= count <= MAX_ATOMS:
        raise InputError(f"{source} holds {count} atoms. Give between 1 and {MAX_ATOMS}.")
