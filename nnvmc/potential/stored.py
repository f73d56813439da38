"""A fitted potential, and its file."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from nnvmc.errors import InputError
from nnvmc.potential.domain import Domain
from nnvmc.potential.schnet import SchNet, Weights
from nnvmc.storage.archive import read_archive, write_archive
from nnvmc.storage.workdir import Workdir


@dataclasses.dataclass(frozen=True)
class Fitted:
    """E = scale * (the network's sum) + the constant of each atom's element, in Ha."""

    network: SchNet
    elements: tuple[str, ...]
    scale: float
    constants: np.ndarray  # (elements,), in float64
    weights: Weights
    domain: Domain

    def species(self, symbols: Sequence[str]) -> np.ndarray:
        if missing := sorted(set(symbols) - set(self.elements)):
            raise InputError(
                f"The potential was fitted to {', '.join(self.elements)}, and knows nothing of "
                f"{', '.join(missing)}. Fit one to labels that have all the molecule's elements."
            )
        return np.array([self.elements.index(symbol) for symbol in symbols], np.int32)

    def objection(self, species: np.ndarray, coords: np.ndarray) -> str | None:
        """How a geometry lies outside what the fit has seen, if it does."""
        return self.domain.objection(self.elements, species, coords, self.network.cutoff)

    def write(self, path: Path) -> None:
        manifest = {"network": vars(self.network), "elements": self.elements, "scale": self.scale}
        arrays = {"constants": self.constants, "weights": self.weights, "domain": self.domain}
        write_archive(path, {"potential": manifest}, arrays)

    @classmethod
    def read(cls, path: str | os.PathLike) -> Self:
        """The file itself, or that in a work directory."""
        workdir = Workdir(path)
        file = workdir.root if workdir.root.is_file() else workdir.potential
        archive = read_archive(file) if file.exists() else None
        if not (archive and (own := archive.manifest.get("potential"))):
            raise InputError(
                f"{path} holds no potential. Give the work directory of a finished `nnvmc fit`."
            )
        network, elements, arrays = SchNet(**own["network"]), tuple(own["elements"]), archive.arrays
        weights = archive.restore(
            "weights", network.init(np.random.default_rng(), len(elements), 1)
        )
        domain = Domain(arrays["domain/shortest"], arrays["domain/longest"])
        return cls(network, elements, own["scale"], arrays["constants"], weights, domain)
