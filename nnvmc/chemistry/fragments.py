"""What the bonds say of the spin: which part carries it, and whether it is in any doubt."""

import dataclasses

import numpy as np
import scipy

from nnvmc.chemistry import huckel, lewis
from nnvmc.systems.bond_lengths import RARE_GASES, relative_lengths
from nnvmc.systems.molecule import Molecule

# Distances over the sum of covalent radii.
_COLLIDING, _SHORTEST, _RELAXED, _BONDED, _APART = 0.6, 0.75, 1.1, 1.27, 1.7
# Hückel gaps in eV: one that suffices after exchange, and a bare one that suffices with octets.
_WIDE_GAP, _OCTET_GAP = 1.5, 0.6
_UNIVALENT = {"H", "Li", "Na", "K", "Rb"}


def strain(molecule: Molecule) -> float:
    """How far the atoms' shortest bonds lie outside the usual range; 0 near equilibrium."""
    shortest = relative_lengths(molecule).min(1)
    return float(np.abs(shortest - np.clip(shortest, _SHORTEST, _RELAXED)).sum())


def is_plain(molecule: Molecule, spin: int, octet_gap: float = _OCTET_GAP) -> bool:
    """Whether it is in one piece, and every spin above `spin` is beyond doubt higher in energy.

    In pieces it is never so: Hückel theory takes a broken polar bond for two ions.
    """
    lengths = relative_lengths(molecule)
    if len(_pieces(lengths)) > 1:
        return False
    is_metal = huckel.has_open_d_shell(molecule)
    # Hückel theory overrates the gap of a polar diatomic, and calculating one costs little.
    if huckel.gap(molecule, spin) > _WIDE_GAP * (2 if len(lengths) == 2 and not is_metal else 1):
        return True
    if is_metal or huckel.gap(molecule, spin, exchange=0) < octet_gap:
        return False
    electrons = huckel.valence_electrons(molecule)
    return lewis.has_octets(lengths <= _BONDED, molecule.numbers == 1, electrons)


def is_loose_cluster(molecule: Molecule) -> bool:
    """Whether it is unbonded atoms with one valence electron each, which couple antiparallel."""
    is_univalent = not molecule.charge and set(molecule.symbols) <= _UNIVALENT
    return is_univalent and bool(relative_lengths(molecule).min() > _BONDED)


def without_spectators(molecule: Molecule) -> Molecule | None:
    """Without the closed shells that lie apart from the rest, or None if that is all of it."""
    lengths = relative_lengths(molecule)
    pieces = _pieces(lengths)
    if len(pieces) == 1:
        return molecule
    charges = {i: 0 for i, atoms in enumerate(pieces) if _is_closed(_part(molecule, atoms, 0))}
    others = [i for i in range(len(pieces)) if i not in charges]
    for i in others:  # one of them may be a closed-shell ion
        rest = [pieces[j] for j in others if j != i]
        # Beside a lone atom or as a lone hydrogen, it is rather one end of a stretched bond.
        if rest and (min(map(len, rest)) == 1 or molecule.numbers[pieces[i]].sum() == 1):
            continue
        if molecule.charge and _is_closed(_part(molecule, pieces[i], molecule.charge)):
            charges[i] = molecule.charge
            break
    is_open = np.ones(len(lengths), bool)
    for i in charges:
        is_open[pieces[i]] = False
    if not is_open.any():
        return None if sum(charges.values()) == molecule.charge else molecule
    kept, charge = is_open.copy(), molecule.charge
    for i, own in charges.items():
        kept[pieces[i]] = is_near = lengths[pieces[i]][:, is_open].min() < _APART
        charge -= 0 if is_near else own
    if charge > molecule.numbers[kept].sum():
        return molecule
    return _part(molecule, np.flatnonzero(kept), charge)


def mended(molecule: Molecule) -> Molecule:
    """With its pieces moved together along the shortest gaps, unless atoms would then collide."""
    lengths, old = relative_lengths(molecule), np.array(molecule.coords)
    if len(_pieces(lengths)) == 1:
        return molecule
    tree = scipy.sparse.csgraph.minimum_spanning_tree(np.nan_to_num(lengths, posinf=0))
    order, parents = scipy.sparse.csgraph.breadth_first_order(tree, 0, directed=False)
    new = old.copy()
    for atom, parent in zip(order[1:], parents[order[1:]], strict=True):
        length = lengths[atom, parent]
        new[atom] = new[parent] + (old[atom] - old[parent]) / (length if length > _BONDED else 1)
    moved = dataclasses.replace(molecule, coords=tuple(map(tuple, new.tolist())))
    return moved if relative_lengths(moved).min() > _COLLIDING else molecule


def _is_closed(piece: Molecule) -> bool:
    if piece.spin:
        return False
    if len(piece.symbols) == 1 and not piece.charge:
        return piece.symbols[0] in RARE_GASES
    return is_plain(piece, 0)


def _part(molecule: Molecule, atoms: np.ndarray, charge: int) -> Molecule:
    symbols = tuple(molecule.symbols[i] for i in atoms)
    parity = int(molecule.numbers[atoms].sum() - charge) % 2
    return Molecule(symbols, tuple(molecule.coords[i] for i in atoms), charge, parity)


def _pieces(lengths: np.ndarray) -> list[np.ndarray]:
    count, labels = scipy.sparse.csgraph.connected_components(lengths <= _BONDED, directed=False)
    return [np.flatnonzero(labels == i) for i in range(count)]
