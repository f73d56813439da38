"""A molecule on the host, checked for physical sense."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnvmc.errors import InputError
from nnvmc.systems import pseudopotentials
from nnvmc.systems.cell import cell_of
from nnvmc.systems.elements import atomic_number, ground_state_spin
from nnvmc.systems.ewald import ewald_energy, ewald_sums
from nnvmc.systems.lattice import Lattice
from nnvmc.types import System

MAX_ELECTRONS = 1000
_CLOSEST_NUCLEI = 0.01  # bohr
_FARTHEST_NUCLEUS = 1e6  # bohr


@dataclasses.dataclass(frozen=True)
class Molecule:
    """Clamped nuclei with a net charge and a spin, N_up - N_down. Coordinates are in bohr.

    With a `lattice` they fill a simulation cell, one given cell after another. The electron gas has
    no nuclei, and a charge of minus its electrons.
    """

    symbols: tuple[str, ...]
    coords: tuple[tuple[float, ...], ...]
    charge: int
    spin: int
    ecp: str | None = None  # the run's pseudopotential
    ecp_elements: tuple[str, ...] = ()  # those of this molecule that have it
    lattice: Lattice | None = None

    @classmethod
    def create(
        cls,
        symbols: Sequence[str],
        coords: Iterable[Iterable[float]],
        charge: int | None = None,
        spin: int | None = None,
        ecp: str | None = None,
        ecp_elements: Sequence[str] = (),
        lattice: Sequence[Any] | None = None,
    ) -> "Molecule":
        """A valid molecule; by default neutral, and of lowest spin unless it is an atom."""
        numbers = [atomic_number(symbol) for symbol in symbols]
        n_electrons = sum(numbers) - (charge or 0)
        if n_electrons < 1:
            raise InputError(
                f"A charge of {charge} leaves no electrons. Set system.charge below {sum(numbers)}."
            )
        if n_electrons > MAX_ELECTRONS:
            raise InputError(
                f"The molecule has {n_electrons:,} electrons, and the limit is {MAX_ELECTRONS:,}. "
                "Check system.molecule and system.charge."
            )
        if spin is None:
            is_atom = len(numbers) == 1 and not lattice
            tabulated = ground_state_spin(numbers[0], n_electrons) if is_atom else None
            spin = tabulated or n_electrons % 2
        if abs(spin) > n_electrons or (n_electrons - spin) % 2:
            raise InputError(
                f"{n_electrons} electrons cannot have spin {spin}. Set system.spin, which is "
                f"N_up - N_down, to an {'odd' if n_electrons % 2 else 'even'} number of at most "
                f"{n_electrons}."
            )
        points = tuple(tuple(float(x) for x in point) for point in coords)
        molecule = cls(
            tuple(symbols),
            points,
            charge or 0,
            spin,
            lattice=Lattice.of(*lattice) if lattice else None,
        )
        molecule._check_geometry()
        return molecule.with_ecp(ecp, ecp_elements) if ecp else molecule

    def with_ecp(self, name: str, elements: Sequence[str]) -> "Molecule":
        """With the cores of `elements` replaced by a pseudopotential."""
        molecule = dataclasses.replace(self, ecp=name, ecp_elements=tuple(elements))
        if (n_electrons := molecule.n_up + molecule.n_down) < max(1, abs(self.spin)):
            raise InputError(
                f"{name} leaves {max(n_electrons, 0)} electrons outside the cores, too few for "
                f"charge {self.charge} and spin {self.spin}. Change those, or unset system.ecp."
            )
        return molecule

    @property
    def all_electron(self) -> "Molecule":
        return dataclasses.replace(self, ecp=None, ecp_elements=())

    def _check_geometry(self) -> None:
        for i, point in enumerate(self.coords):
            if not all(abs(x) < _FARTHEST_NUCLEUS for x in point):
                raise InputError(
                    f"Atom {i + 1} ({self.symbols[i]}) has a coordinate that is not finite or "
                    f"exceeds {_FARTHEST_NUCLEUS:g} bohr. Correct the geometry."
                )
        for i, j in np.argwhere(np.triu(self.separations < _CLOSEST_NUCLEI, 1))[:1]:
            raise InputError(
                f"Atoms {i + 1} ({self.symbols[i]}) and {j + 1} ({self.symbols[j]}) are on the "
                "same point. Move or remove one of them."
            )

    @property
    def numbers(self) -> np.ndarray:
        return np.array([atomic_number(symbol) for symbol in self.symbols], int)

    @property
    def charges(self) -> np.ndarray:
        """Of the nuclei with their cores."""
        return self.numbers - np.array([x.electrons if x else 0 for x in self._tables], int)

    @property
    def is_gas(self) -> bool:
        return not self.symbols

    @property
    def rs(self) -> float | None:
        """Of the gas: the radius of the ball that holds one electron, in bohr."""
        if self.symbols or not self.lattice:
            return None
        return float(f"{(3 * self.lattice.volume / (4 * np.pi * -self.charge)) ** (1 / 3):.12g}")

    @property
    def stiffness(self) -> float:
        """What excitation energies scale with: the largest charge, or for the gas its plasmon's."""
        return self.rs**-1.5 if self.rs else float(self.charges.max())

    @property
    def given_cell(self) -> "Molecule":
        """The atoms that the supercell repeats, by themselves."""
        count = len(self.symbols) // (self.lattice.n_cells if self.lattice else 1)
        return Molecule(self.symbols[:count], self.coords[:count], 0, 0)

    def shares(self, energy: float, error: float) -> dict[str, float]:
        """The fields that divide a simulation cell's energy among its parts."""
        counts = {"electron": self.n_up + self.n_down} if self.lattice else {}
        if self.lattice and self.symbols:
            counts = {"cell": self.lattice.n_cells, "atom": len(self.symbols)} | counts
        figures = {"": energy, "_error": error}
        return {
            f"energy_per_{k}{end}": x / n for k, n in counts.items() for end, x in figures.items()
        }

    def check_isolated(self, subject: str) -> None:
        if self.lattice:
            raise InputError(
                f"{subject} takes isolated molecules only, and this is a periodic cell. If its "
                "cell is just a box of vacuum, set system.ignore_cell=True."
            )

    @property
    def _tables(self) -> list[pseudopotentials.Table | None]:
        own = {symbol: pseudopotentials.table(self.ecp, symbol) for symbol in self.ecp_elements}
        return [own.get(symbol) for symbol in self.symbols]

    @property
    def n_up(self) -> int:
        return (int(self.charges.sum()) - self.charge + self.spin) // 2

    @property
    def n_down(self) -> int:
        return self.n_up - self.spin

    @property
    def separations(self) -> np.ndarray:
        """Distances between nuclei, (nuclei, nuclei); in a cell, to their nearer images."""
        gaps = self._positions[:, None] - self._positions
        return np.linalg.norm(self.lattice.wrapped(gaps) if self.lattice else gaps, axis=-1)

    @property
    def _positions(self) -> np.ndarray:
        return np.reshape(self.coords, (-1, 3))

    @property
    def nuclear_repulsion(self) -> float:
        """In a cell, with a background that cancels their charge."""
        if lattice := self.lattice:
            sums = ewald_sums(lattice, len(self.symbols))
            return float(ewald_energy(sums, self._positions, self.charges, lattice.wrapped))
        i, j = np.triu_indices(len(self.symbols), 1)
        return float(np.sum(self.charges[i] * self.charges[j] / self.separations[i, j]))

    @property
    def formula(self) -> str:
        """In Hill order: C, then H, then alphabetical; wholly alphabetical without carbon."""
        counts = collections.Counter(self.symbols)
        first = [symbol for symbol in ("C", "H") if symbol in counts and "C" in counts]
        order = first + sorted(counts.keys() - set(first))
        return "".join(s + (str(counts[s]) if counts[s] > 1 else "") for s in order) or "gas"

    def summary(self) -> dict[str, Any]:
        """The fields that identify the molecule in `result.json` and a dry run."""
        names = "formula", "n_up", "n_down", "nuclear_repulsion"
        summary = {name: getattr(self, name) for name in names}
        if self.ecp_elements:
            summary |= {"ecp": self.ecp, "ecp_elements": list(self.ecp_elements)}
        if lattice := self.lattice:
            summary |= {"cell": [list(x) for x in lattice.vectors], "twist": list(lattice.twist)}
            summary |= {"supercell": list(lattice.supercell)} | ({"rs": self.rs} if self.rs else {})
        return summary

    def identity(self) -> dict[str, object]:
        """What a cache is matched by. It names a pseudopotential or lattice only if it has one."""
        lacking = ["ecp", "ecp_elements"] * (not self.ecp) + ["lattice"] * (not self.lattice)
        return {k: x for k, x in vars(self).items() if k not in lacking}

    def system(self, dtype: DTypeLike) -> System:
        coords: Any = self._positions.astype(dtype)
        charges: Any = self.charges.astype(dtype)
        cores = pseudopotentials.cores(self._tables, dtype) if self.ecp else None
        counts = self.n_up, self.n_down
        cell = self.lattice and cell_of(self.lattice, self._tables, counts, dtype)
        return System(coords, charges, *counts, cores=cores, cell=cell)
