"""Usual bond lengths: which atoms are bonded, and whether the coordinates' unit looks wrong."""

from collections.abc import Sequence

import numpy as np

from nnvmc.errors import InputError, warn
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.units import ANGSTROM_PER_BOHR

# Bond lengths over the sum of covalent radii, from triple bonds to F2's weak one. The range is
# narrower than the factor between bohr and angstrom, so no length fits both.
_SHORTEST, _LONGEST = 0.68, 1.27
_SHORTEST_TO_HYDROGEN, _SHORTEST_TO_A_TRANSITION_METAL = 0.83, 0.55
_H2_RADIUS, _H2_CATION_RADIUS = 0.7, 1.0  # bohr; the tabulated radius makes both look stretched
_IN_ANGSTROM = {"angstrom": 1.0, "bohr": ANGSTROM_PER_BOHR, "nanometres": 10.0, "picometres": 0.01}
RARE_GASES = "He", "Ne", "Ar", "Kr", "Xe"
_CLOSED_SHELLS = {"Be", "Mg", "Ca", "Zn", "Sr", "Cd", *RARE_GASES}  # whose clusters have no bonds


def check_unit(source: str, geometries: Sequence[Molecule], unit: str, is_stated: bool) -> None:
    """The geometries of one molecule were read in `unit`. One with ordinary bonds clears all."""
    if len(geometries[0].symbols) < 2 or any(map(is_ordinary, geometries)):
        return
    better = next(filter(None, (better_unit(x, unit) for x in geometries)), None)
    stretch = min(float(np.median(_relative_lengths(x).min(axis=1))) for x in geometries)
    found = f"Read in {unit}, the bonds are {stretch:.3g} times their usual length"
    if better in ("angstrom", "bohr") and not is_stated:
        raise InputError(
            f"{source}: {found}, and in {better} they are ordinary. State the unit: "
            f"system.unit={better}, or system.unit={unit} if this geometry is meant."
        )
    if better == "angstrom":
        warn(f"{found}. If the coordinates are in angstrom, state that in place of bohr.")
    elif better in ("nanometres", "picometres"):
        warn(f"{found}. If the coordinates are in {better}, convert them to {unit}.")
    elif stretch < 0.5 and len(geometries) == 1:
        warn(f"{found}. Check the geometry and its unit.")


def better_unit(molecule: Molecule, unit: str) -> str | None:
    """The unit that gives ordinary bonds, if the molecule collapses or falls apart in `unit`."""
    if len(molecule.symbols) < 2:
        return None
    lengths, shortest = _nearest(molecule)
    has_collapsed = np.mean(lengths < np.minimum(shortest, _SHORTEST)) > 0.6
    has_fallen_apart = np.mean(lengths > _LONGEST) > 0.8
    for other, size in _IN_ANGSTROM.items():
        scale = size / _IN_ANGSTROM[unit]
        is_lost = (
            has_collapsed if scale > 1 else has_fallen_apart and _is_molecular(molecule, scale)
        )
        if is_lost and is_ordinary(molecule, scale):
            return other
    return None


def is_ordinary(molecule: Molecule, scale: float = 1.0) -> bool:
    """Whether most atoms have a bond of a usual length."""
    lengths, shortest = _nearest(molecule)
    return bool(np.mean((shortest <= scale * lengths) & (scale * lengths <= _LONGEST)) > 0.6)


def bonds(molecule: Molecule) -> np.ndarray:
    """Which atoms are bonded, (nuclei, nuclei)."""
    return _relative_lengths(molecule) <= _LONGEST


def _is_molecular(molecule: Molecule, scale: float) -> bool:
    """Whether, shrunk by `scale`, it is more than one bond, a cluster or a hydrogen chain."""
    bonded = scale * _relative_lengths(molecule) <= _LONGEST
    if set(molecule.symbols) not in ({"Xe", "F"}, {"Kr", "F"}, {"Xe", "O"}):
        binds = ~np.isin(molecule.symbols, RARE_GASES)
        bonded = bonded[binds][:, binds]
    if set(molecule.symbols) == {"H"} and (len(bonded), molecule.charge) != (3, 1):  # but for H3+
        return bonded.sum() >= 4 and bonded.sum(1).max() == 1
    return bonded.sum() >= 4 and not set(molecule.symbols) <= _CLOSED_SHELLS


def _nearest(molecule: Molecule) -> tuple[np.ndarray, np.ndarray]:
    """Each atom's shortest relative length, and the least that is usual for that pair."""
    relative, z = _relative_lengths(molecule), molecule.numbers
    pairs = np.stack([z, z[relative.argmin(axis=1)]])
    is_metal = np.isin(pairs, [*range(21, 30), *range(39, 48)]).any(0)
    shortest = np.where((pairs == 1).any(0), _SHORTEST_TO_HYDROGEN, _SHORTEST)
    shortest = np.where(is_metal, _SHORTEST_TO_A_TRANSITION_METAL, shortest)
    # A rare-gas atom beside a molecule says nothing of its bonds.
    counts = ~np.isin(molecule.symbols, RARE_GASES)
    counts |= counts.sum() < 2
    return relative.min(axis=1)[counts], shortest[counts]


def _relative_lengths(molecule: Molecule) -> np.ndarray:
    """`relative_lengths`, allowing for the long bond of H2+."""
    is_one_electron = molecule.n_up + molecule.n_down <= 1
    return relative_lengths(molecule, _H2_CATION_RADIUS if is_one_electron else _H2_RADIUS)


def relative_lengths(molecule: Molecule, hydrogen: float = _H2_RADIUS) -> np.ndarray:
    """Distances over the sums of covalent radii, with infinity on the diagonal."""
    from pyscf.data.radii import COVALENT

    radii = np.where(molecule.numbers == 1, hydrogen, COVALENT[molecule.numbers])
    relative = molecule.separations / (radii[:, None] + radii)
    np.fill_diagonal(relative, np.inf)
    return relative
