"""The dipole in e bohr. An ion's depends on the origin, which is the centre of the protons."""

import numpy as np

from nnvmc.observables.observable import Estimates, Observable
from nnvmc.types import Arrays


class Dipole(Observable):
    def local(self, step: Arrays) -> np.ndarray:
        coords, charges = np.array(self.molecule.coords), self.molecule.charges
        centre = np.average(coords, 0, self.molecule.numbers)
        return charges @ (coords - centre) - (step["r"] - centre).sum(1)

    def estimates(self) -> Estimates:
        return {"dipole": self.means.estimate()}
