"""Filling a molecule up to a fixed shape, so that molecules of different sizes share a program."""

import dataclasses
from typing import NamedTuple, Self

import jax
import numpy as np
from numpy.typing import DTypeLike

from nnvmc.systems.molecule import Molecule
from nnvmc.types import System


class Shape(NamedTuple):
    n_up: int
    n_down: int
    n_nuclei: int

    @classmethod
    def of(cls, molecule: Molecule) -> Self:
        return cls(molecule.n_up, molecule.n_down, len(molecule.symbols))

    def present(self, molecule: Molecule) -> np.ndarray:
        """Which of this shape's electrons are the molecule's."""
        up, down = np.arange(self.n_up) < molecule.n_up, np.arange(self.n_down) < molecule.n_down
        return np.concatenate([up, down])

    def system(self, molecule: Molecule, dtype: DTypeLike) -> System:
        own, spare = molecule.system(dtype), self.n_nuclei - len(molecule.symbols)
        padded = jax.tree.map(lambda x: np.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)), own)
        present = self.present(molecule)
        return dataclasses.replace(padded, present=present, n_up=self.n_up, n_down=self.n_down)

    def pad(self, molecule: Molecule, r: np.ndarray | jax.Array) -> np.ndarray:
        """Positions (walkers, electrons, 3), with the padding at the origin."""
        padded = np.zeros((len(r), self.n_up + self.n_down, 3), r.dtype)
        padded[:, self.present(molecule)] = r
        return padded
