"""The elements from hydrogen to xenon. Beyond them a non-relativistic energy means little."""

import re

from nnvmc.errors import InputError

_PERIODS = """
H He
Li Be B C N O F Ne
Na Mg Al Si P S Cl Ar
K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr
Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe
"""
SYMBOLS = tuple(_PERIODS.split())

# Unpaired electrons in each neutral atom's ground state, a period to a group.
_UNPAIRED = "10 10123210 10123210 101236543210123210 101256543010123210".replace(" ", "")
_UNPAIRED_IN_CATIONS = "12345652101", "10345632101"  # Ca+ to Zn+, and Sr+ to Cd+


def atomic_number(symbol: str) -> int:
    return SYMBOLS.index(symbol) + 1


def ground_state_spin(z: int, n_electrons: int) -> int | None:
    """N_up - N_down of an atom or atomic ion, or None for an anion with an open d shell."""
    if n_electrons > len(SYMBOLS):
        return None
    outer, charge = outer_electrons(n_electrons), z - n_electrons
    # Outside the d block, an ion fills its shells as the neutral atom with as many electrons does.
    if charge == 0 or outer is None:
        return int(_UNPAIRED[n_electrons - 1])
    if charge == 1:
        return int(_UNPAIRED_IN_CATIONS[n_electrons > atomic_number("Kr")][outer - 1])
    if charge > 1:  # d lies below s
        return min(outer, abs(10 - outer))
    return outer % 2 if outer <= 2 else None


def outer_electrons(n_electrons: int) -> int | None:
    """How many of an atom's electrons are in the d and s shells beyond Ar or Kr, if 1 to 11."""
    beyond = (n_electrons - atomic_number(core) for core in ("Ar", "Kr"))
    return next((n for n in beyond if 1 <= n <= 11), None)


def read_element(token: str) -> str:
    """The symbol meant by `O`, `o`, `8` or a label such as `O1`."""
    if re.fullmatch(r"[0-9]{1,3}", token) and 1 <= int(token) <= len(SYMBOLS):
        return SYMBOLS[int(token) - 1]
    label = re.fullmatch(r"([A-Za-z]{1,2})(?:[_-]?[0-9]+|\([0-9]+\))?", token)
    if label and label[1].capitalize() in SYMBOLS:
        return label[1].capitalize()
    raise InputError(
        f"{token[:40]!r} is not a supported element. Use a symbol or atomic number from H to Xe."
    )
