"""Splitting a molecule's electrons into a closed core and an active space."""

from typing import TYPE_CHECKING

from nnvmc.errors import InputError

if TYPE_CHECKING:
    from pyscf.gto import Mole


def active_by_spin(mole: "Mole", electrons: int, orbitals: int, section: str) -> tuple[int, int]:
    """The active electrons of the majority and the minority spin. `section` has the keys."""
    possible = range(mole.spin or 2, mole.nelectron + 1, 2)
    if electrons not in possible:
        raise InputError(
            f"{section}.active_electrons={electrons} does not suit this molecule: the other "
            f"electrons must fill closed shells. Choose from: {', '.join(map(str, possible))}."
        )
    core = (mole.nelectron - electrons) // 2
    active = mole.nelec[0] - core, mole.nelec[1] - core
    if not active[0] <= orbitals <= mole.nao - core:
        raise InputError(
            f"{section}.active_orbitals={orbitals} does not fit {electrons} active electrons in "
            f"this basis. Choose from {active[0]} to {mole.nao - core}."
        )
    return active
