"""Usual bond lengths: which atoms are bonded, and whether the coordinates' unit looks wrong."""

import logging
from collections.abc import Sequence

import numpy as np

from nnvmc.systems.molecule import ANGSTROM_PER_BOHR, Molecule

_log = logging.getLogger(__name__)

# Bond lengths over the sum of covalent radii, from N2's triple bond to F2's weak one. The range
# is narrower than the factor between bohr and angstrom, so no length fits both.
_SHORTEST, _LONGEST = 0.72, 1.27
_H2_RADIUS, _H2_CATION_RADIUS = 0.7, 1.0  # bohr; the tabulated radius makes both look stretched
_IN_ANGSTROM = {"angstrom": 1.0, "bohr": ANGSTROM_PER_BOHR, "nanometres": 10.0, "picometres": 0.01}


def warn_of_wrong_unit(geometries: Sequence[Molecule], unit: str, is_stated: bool) -> None:
    """The geometries of one molecule were read in `unit`, which `is_stated` by their file or not.

    One with the usual bond lengths clears them all.
    """
    if len(geometries[0].symbols) < 2:
        return
    suspects = []
    for stretch in map(_stretch, geometries):
        fitting = [
            other
            for other, size in _IN_ANGSTROM.items()
            if _SHORTEST <= stretch * size / _IN_ANGSTROM[unit] <= _LONGEST
        ]
        if fitting == [unit]:
            return
        if fitting or stretch <= _SHORTEST:
            suspects.append((stretch, fitting))
    if not suspects:
        return
    stretch, fitting = suspects[0]
    if not fitting:
        advice = "Check the geometry and its unit."
    elif fitting[0] in ("angstrom", "bohr"):
        fix = "give the file that unit" if is_stated else f"set system.unit={fitting[0]}"
        advice = f"If the coordinates are in {fitting[0]}, {fix}."
    else:
        advice = f"If the coordinates are in {fitting[0]}, convert them to {unit}."
    _log.warning(
        "Read in %s, the bonds are %.3g times their usual length. %s", unit, stretch, advice
    )


def bonds(molecule: Molecule) -> np.ndarray:
    """Which atoms are bonded, (nuclei, nuclei)."""
    return _relative_lengths(molecule) <= _LONGEST


def _stretch(molecule: Molecule) -> float:
    """The median over atoms of the shortest bond."""
    return float(np.median(_relative_lengths(molecule).min(axis=1)))


def _relative_lengths(molecule: Molecule) -> np.ndarray:
    """Distances over the sums of covalent radii, with infinity on the diagonal."""
    from pyscf.data.radii import COVALENT

    hydrogen = _H2_RADIUS if molecule.n_up + molecule.n_down > 1 else _H2_CATION_RADIUS
    radii = np.where(molecule.numbers == 1, hydrogen, COVALENT[molecule.numbers])
    relative = molecule.separations / (radii[:, None] + radii)
    np.fill_diagonal(relative, np.inf)
    return relative
