"""Matching the atoms of two geometries of one molecule."""

from typing import NamedTuple

import numpy as np
import scipy

from nnvmc.systems.molecule import Molecule

_ROUNDS = 4


class Alignment(NamedTuple):
    """Atom a of the old geometry is atom `order[a]` of the new, and old = new @ rotation."""

    order: np.ndarray  # (nuclei,)
    rotation: np.ndarray  # (3, 3), orthogonal; it may mirror

    def largest_turn(self, old: Molecule, new: Molecule) -> float:
        """Of the lines from each atom to its nearest neighbour, in degrees."""
        if len(self.order) == 1:
            return 0.0
        nearest = (old.separations + np.diag(np.full(len(self.order), np.inf))).argmin(1)
        points = np.stack([old.coords, np.array(new.coords)[self.order] @ self.rotation])
        lines = points[:, nearest] - points
        cosines = np.sum(lines.prod(0), 1) / np.linalg.norm(lines, axis=-1).prod(0)
        return float(np.degrees(np.arccos(np.clip(cosines.min(), -1, 1))))


def as_listed(molecule: Molecule) -> Alignment:
    return Alignment(np.arange(len(molecule.symbols)), np.eye(3))


def align(old: Molecule, new: Molecule) -> Alignment:
    """Rotations (Kabsch) and assignments in turn, from like atoms as listed, and as they lie."""
    target, points = (np.array(x.coords) - np.mean(x.coords, 0) for x in (old, new))
    barred = np.where(old.numbers[:, None] == new.numbers, 0, np.inf)

    def assigned(costs: np.ndarray) -> np.ndarray:
        return scipy.optimize.linear_sum_assignment(costs + barred)[1]

    def nearest(rotation: np.ndarray) -> np.ndarray:
        return assigned(np.sum((target[:, None] - points @ rotation) ** 2, -1))

    places, found = np.arange(len(points)), []
    surroundings = np.sort(old.separations)[:, None] - np.sort(new.separations)
    starts = (places[:, None] - places) ** 2, np.sum(surroundings**2, -1)
    for order in (*map(assigned, starts), nearest(np.eye(3))):
        for _ in range(_ROUNDS):
            rotation = scipy.linalg.orthogonal_procrustes(points[order], target)[0]
            found.append(Alignment(order, rotation))
            order = nearest(rotation)
    return min(found, key=lambda x: np.sum((points[x.order] @ x.rotation - target) ** 2))
