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
# Electrons in the outer s shell, by charge: of K to Cu and Rb to Ag, and of the ions like them.
_OUTER_S = {0: ("12222122221", "12221121101"), 1: ("11100110001", "12100100001")}


def atomic_number(symbol: str) -> int:
    return SYMBOLS.index(symbol) + 1


def ground_state_spin(z: int, n_electrons: int) -> int | None:
    """N_up - N_down of an atom or atomic ion by Hund's rule, or None if that is not tabulated."""
    if shells := outer_shells(z, n_electrons):
        s, d = shells
        return s % 2 + min(d, 10 - d)
    if outer_electrons(n_electrons) or n_electrons > len(SYMBOLS):
        return None
    # Outside the d block, an ion fills its shells as the neutral atom with as many electrons does.
    return int(_UNPAIRED[n_electrons - 1])


def outer_shells(z: int, n_electrons: int) -> tuple[int, int] | None:
    """The ground state's s and d electrons where those shells compete; unknown for most anions."""
    outer, charge = outer_electrons(n_electrons), z - n_electrons
    if outer is None or (charge < 0 and outer > 2):
        return None
    if charge > 1:  # d lies below s
        s = max(outer - 10, 0)
    else:
        s = int(_OUTER_S[max(charge, 0)][n_electrons > atomic_number("Kr")][outer - 1])
    return s, outer - s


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
