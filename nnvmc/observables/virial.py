"""The kinetic and potential energies, and the virial ratio -V / T."""

import numpy as np

from nnvmc.observables.observable import Estimates, Observable
from nnvmc.types import Arrays


class Virial(Observable):
    def local(self, step: Arrays) -> np.ndarray:
        return np.stack([step["kinetic"], step["energy"].astype(float) - step["kinetic"]], 1)

    def estimates(self) -> Estimates:
        return {
            "kinetic": self.means.estimate(lambda x: x[..., 0]),
            "potential": self.means.estimate(lambda x: x[..., 1]),
            "virial_ratio": self.means.estimate(lambda x: -x[..., 1] / x[..., 0]),
        }
