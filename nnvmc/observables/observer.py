"""The host's part: the observables' running sums, and the figures and files that they give."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from nnvmc.estimates import diagnostics
from nnvmc.estimates.means import Means
from nnvmc.observables import pairs
from nnvmc.observables.density import Density
from nnvmc.storage.cube import write_cube
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.molecule import Molecule

_LEAST_ENCLOSED = 0.995


class Observations:
    """The parts of the energy come with any of the `names`, since they cost nothing more."""

    def __init__(self, molecule: Molecule, names: tuple[str, ...]) -> None:
        self._molecule = molecule
        self._sums: dict[str, Any] = {
            name: Density(molecule) if name == "density" else Means() for name in ("virial", *names)
        }

    @property
    def names(self) -> list[str]:
        return list(self._sums)

    def add(self, local: dict[str, np.ndarray]) -> None:
        """One output of `Observer.step`, with any padding taken out of its positions."""
        for name, sums in self._sums.items():
            sums.add(self._local_value(name, local))

    def figures(self) -> dict[str, Any]:
        """The fields of the result, each with its `_error` twin."""
        estimates = {
            "kinetic": self._sums["virial"].estimate(lambda x: x[..., 0]),
            "potential": self._sums["virial"].estimate(lambda x: x[..., 1]),
            "virial_ratio": self._sums["virial"].estimate(lambda x: -x[..., 1] / x[..., 0]),
        }
        if "spin" in self._sums:
            estimates["spin_squared"] = self._sums["spin"].estimate()
        if "dipole" in self._sums:
            estimates["dipole"] = self._sums["dipole"].estimate()
        if "forces" in self._sums:
            estimates["forces"] = self._sums["forces"].estimate(_forces)
        return {
            name + ending: np.asarray(x).tolist()
            for name, pair in estimates.items()
            for ending, x in zip(("", "_error"), pair, strict=True)
        }

    def check(self, samples: int) -> Iterator[str]:
        """Whatever makes a figure doubtful."""
        for name in ("spin", "forces"):
            if name in self._sums:
                yield from diagnostics.check_dropped(
                    self._sums[name].dropped, samples, f"values of the {name}"
                )
        if "spin" in self._sums:
            yield from diagnostics.check_spin(self._molecule.spin, *self._sums["spin"].estimate())
        n_electrons = self._molecule.n_up + self._molecule.n_down
        density = self._sums.get("density")
        if density and density.electrons < _LEAST_ENCLOSED * n_electrons:
            yield (
                f"The cube files hold only {density.electrons:.3f} of the {n_electrons} electrons. "
                "Their box is fitted to the first walkers, so evaluate with more of those."
            )

    def write(self, workdir: Workdir, name: str, observables: Collection[str]) -> None:
        """The files of some of its observables."""
        molecule = self._molecule
        if "density" in observables:
            density = self._sums["density"]
            for kind, down in {"density": 1, "spin_density": -1}.items():
                for stem, x in zip((kind, f"{kind}_error"), density.estimate(down), strict=True):
                    title = f"{name}: {stem.replace('_', ' ')} per bohr^3, as means over the voxels"
                    write_cube(workdir.cubes[stem], title, molecule, density.grid, x)
        if "pairs" in observables:
            title = f"{name}: radial pair distribution"
            pairs.write_pairs(workdir, title, molecule, *self._sums["pairs"].estimate())

    def arrays(self) -> dict[str, Any]:
        return {name: sums.arrays() for name, sums in self._sums.items()}

    def restore(self, arrays: dict[str, Any]) -> None:
        """From `arrays`, as an archive names them."""
        for name, sums in self._sums.items():
            own = {key: x for key, x in arrays.items() if key.startswith(f"{name}/")}
            sums.restore({key.removeprefix(f"{name}/"): x for key, x in own.items()})

    def _local_value(self, name: str, local: dict[str, np.ndarray]) -> np.ndarray:
        molecule, energy, r = self._molecule, local["energy"].astype(float), local["r"]
        with np.errstate(invalid="ignore"):  # `Means` leaves out what is not finite
            match name:
                case "virial":
                    return np.stack([local["kinetic"], energy - local["kinetic"]], 1)
                case "dipole":  # an ion's depends on the origin
                    centre = np.average(molecule.coords, 0, molecule.numbers)
                    return molecule.charges @ (molecule.coords - centre) - (r - centre).sum(1)
                case "forces":
                    slope, size = local["forces"][:, :, : len(molecule.symbols)].swapaxes(0, 1)
                    energy = np.broadcast_to(energy[:, None, None], size.shape)
                    return np.stack([slope + 2 * energy * size, energy, size], -1)
                case "pairs":
                    return pairs.local_distribution(molecule, r)
        return r if name == "density" else local[name]


def _forces(means: np.ndarray) -> np.ndarray:
    return 2 * means[..., 1] * means[..., 2] - means[..., 0]
