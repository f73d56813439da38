"""ASE calculators, in eV and angstrom: variational Monte Carlo, and a potential fitted to it."""

import functools
import os
from typing import Any, ClassVar

import jax
import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, all_changes
from ml_collections import ConfigDict

from nnvmc.errors import InputError, warn
from nnvmc.potential.forces import ForceField
from nnvmc.potential.lists import longest_list, neighbour_lists, slots_for
from nnvmc.potential.stored import Fitted
from nnvmc.report.frames import EV, EV_PER_ANGSTROM
from nnvmc.report.messages import reporting
from nnvmc.run.own_settings import with_arguments
from nnvmc.structure.following import Following
from nnvmc.systems.units import ANGSTROM_PER_BOHR
from nnvmc.train.automatic import Request


class NNVMC(Calculator):
    """Each new geometry starts from the wave function of the nearest so far, with no new compile.

    `results` also has `energy_error`, `forces_error` and `dipole_error`. The evaluation aims at a
    `force_error` in eV/angstrom. All geometries are kept in `workdir`, and none is computed twice.
    The other arguments are those of `nnvmc.energy`.
    """

    implemented_properties: ClassVar = [  # type: ignore[misc]
        *("energy", "free_energy", "forces", "dipole"),
        *("energy_error", "forces_error", "dipole_error"),
    ]

    def __init__(
        self,
        workdir: str | os.PathLike | None = None,
        force_error: float = 0.05,
        *,
        tolerance: float | None = None,
        charge: int | None = None,
        spin: int | None = None,
        ecp: str | None = None,
        config: ConfigDict | None = None,
    ) -> None:
        super().__init__()
        if not force_error > 0:
            raise InputError(f"force_error is {force_error}, but must be above 0.")
        request = Request(None, tolerance, None, charge, spin, None, ecp, None, workdir)
        self._following = Following(request, config, force_error / EV_PER_ANGSTROM)

    def calculate(
        self, atoms: Atoms | None = None, properties: Any = None, changes: Any = all_changes
    ) -> None:
        super().calculate(atoms, properties, changes)
        with reporting():
            sample, _, result, _ = self._following.at(self.atoms)
        self.results = {
            "energy": EV * result.energy,
            "free_energy": EV * result.energy,
            "energy_error": EV * result.error,
            "forces": EV_PER_ANGSTROM * sample.forces,
            "forces_error": EV_PER_ANGSTROM * sample.errors,
            "dipole": ANGSTROM_PER_BOHR * np.array(result.dipole),
            "dipole_error": ANGSTROM_PER_BOHR * np.array(result.dipole_error),
        }


class Potential(Calculator):
    """The potential of a `fit`, from its work directory or its `potential.npz`.

    It warns once of a geometry outside what the fit has seen, and says so in `results["outside"]`.
    """

    implemented_properties: ClassVar = ["energy", "free_energy", "forces"]  # type: ignore[misc]

    def __init__(self, path: str | os.PathLike, precision: str = "float64") -> None:
        super().__init__()
        settings = with_arguments(None, {"precision": precision})
        settings.xla.apply(insist=False)
        self._potential, self._slots, self._has_warned = Fitted.read(path), 1, False
        field, self._cutoff = (
            ForceField.of(self._potential, settings.run.precision),
            self._potential.network.cutoff,
        )

        @functools.partial(jax.jit, static_argnums=2)
        def evaluate(species: jax.Array, coords: jax.Array, slots: int) -> tuple:
            energy, forces = field(
                species, coords, neighbour_lists(species, coords, self._cutoff, slots)
            )
            excess = self._potential.domain.excess(species, coords, self._cutoff).max()
            return energy, forces, longest_list(species, coords, self._cutoff), excess

        self._evaluate = evaluate

    def calculate(
        self, atoms: Atoms | None = None, properties: Any = None, changes: Any = all_changes
    ) -> None:
        super().calculate(atoms, properties, changes)
        atoms = self.atoms
        if atoms.pbc.any():
            raise InputError("The potential treats isolated molecules only. Set atoms.pbc=False.")
        species = self._potential.species(atoms.get_chemical_symbols())
        coords = atoms.positions / ANGSTROM_PER_BOHR
        with jax.enable_x64(True):
            energy, forces, longest, excess = self._evaluate(species, coords, self._slots)
            if longest > self._slots:
                self._slots = slots_for(int(longest), len(species))
                energy, forces, _, _ = self._evaluate(species, coords, self._slots)
            if excess > 0 and not self._has_warned:
                self._has_warned = True
                with reporting():
                    found = self._potential.objection(species, coords)
                    warn(f"The geometry lies outside what the fit has seen: {found}.")
            total = EV * (float(energy) + self._potential.constants[species].sum())
            self.results = {"energy": total, "free_energy": total, "outside": bool(excess > 0)}
            self.results["forces"] = EV_PER_ANGSTROM * np.array(forces)
