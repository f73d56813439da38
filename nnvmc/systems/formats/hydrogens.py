"""Whether a file of a modelling program has left its hydrogens out."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from nnvmc.errors import InputError
from nnvmc.systems.elements import atomic_number
from nnvmc.systems.formats import statements
from nnvmc.systems.formats.geometry import Geometry, Valences

# Valence electrons, and the radius in a single bond, in angstrom. Others are taken for metals.
_NON_METALS = {
    **{"H": (1, 0.33), "B": (3, 0.84), "C": (4, 0.76), "N": (5, 0.71), "O": (6, 0.66)},
    **{"F": (7, 0.62), "Si": (4, 1.13), "P": (5, 1.11), "S": (6, 1.05), "Cl": (7, 1.02)},
    **{"Ge": (4, 1.2), "As": (5, 1.2), "Se": (6, 1.2), "Br": (7, 1.2), "I": (7, 1.39)},
}
_METAL_RADIUS = 1.5
_BONDED = 1.25  # times the sum of radii
_SHORT_OF_A_BOND = 0.6


def orders_by_length(symbols: Sequence[str], coords: Sequence[Sequence[float]]) -> np.ndarray:
    """Each atom's sum of bond orders, by Pauling's rule; infinite where that says nothing."""
    names, points = np.array(symbols), np.array(coords)
    radii = np.array([_NON_METALS.get(x, (0, _METAL_RADIUS))[1] for x in symbols])
    lone_pairs, is_hydrogen = np.isin(names, ["N", "O"]), names == "H"
    single = radii[:, None] + radii + 0.09 * np.outer(lone_pairs, lone_pairs)
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(points[:, None] - points, axis=-1)
    np.fill_diagonal(lengths, np.inf)
    orders = np.maximum(np.exp((single - lengths) / 0.3), 1)
    orders[is_hydrogen] = orders[:, is_hydrogen] = 1
    is_carbonyl = np.outer(names == "C", names == "O") & (lengths < 1.16)  # as in CO
    orders[is_carbonyl | (radii == _METAL_RADIUS)] = np.inf
    return np.where(lengths < _BONDED * single, orders, 0).sum(1)


def valences(symbols: Sequence[str], orders: Sequence[float], charges: Sequence[int]) -> Valences:
    total = 0.0
    for symbol, order, charge in zip(symbols, orders, charges, strict=True):
        if symbol in _NON_METALS and symbol != "H":
            wanted = 4 - abs(_NON_METALS[symbol][0] - charge - 4)
            total += max(np.ceil(wanted - order - _SHORT_OF_A_BOND), 0)
    return Valences(int(total), sum(charges))


def by_length(geometry: Geometry, charges: Sequence[int]) -> Geometry:
    """With the open valences of a format whose bond orders and charges are optional."""
    orders = orders_by_length(geometry.symbols, geometry.coords)
    found, stated = valences(geometry.symbols, orders.tolist(), charges), geometry.stated
    if any(charges):
        stated += statements.charge("the sum of the formal charges", sum(charges))
    is_odd = sum(map(atomic_number, geometry.symbols)) % 2
    if is_odd and not (found.open or stated.charges):  # an ion, far more often than a radical
        words = "A file with no net charge and an odd number of electrons"
        stated += statements.charge(words, *range(-9, 10))
    return dataclasses.replace(geometry, stated=stated, valences=found)


def check(found: Valences | None, charge: int, spin: int | None) -> None:
    """A further charge or an unpaired electron accounts for one open valence."""
    if found and found.open > abs(charge - found.formal_charge) + abs(spin or 0):
        raise InputError(
            f"Hydrogens seem to be missing, about {found.open}. Add them, as `obabel -h` does. If "
            "this is a radical or an ion, set system.spin or system.charge, or save it as xyz."
        )
