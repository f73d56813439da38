"""The solver's checkpoint, and whether the present config may continue it."""

import dataclasses
from typing import Any, Self

from nnvmc.config.schema import Config, changed_keys
from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError, was_and_is
from nnvmc.storage.archive import Archive, DamagedArchiveError, read_archive, write_archive
from nnvmc.storage.files import atomic_write
from nnvmc.systems.conflicts import molecule_conflicts
from nnvmc.systems.molecule import Molecule
from nnvmc.tensornet.active_space import Orbitals

# These do not change what is optimised.
_FREE = "steps", "convergence", "memory_gb", "determinants"


@dataclasses.dataclass
class Record:
    """A run so far. Solving for the orbitals again could flip their signs, so they are kept."""

    problem: Problem
    orbitals: Orbitals
    energies: list[float] = dataclasses.field(default_factory=list)  # after each step, Ha
    costs: dict[str, Any] = dataclasses.field(default_factory=dict)  # fields of the result
    archive: Archive | None = None

    @classmethod
    def find(cls, problem: Problem) -> Self | None:
        """The run to continue, None for a new one, or an error if the directory has another."""
        workdir = problem.workdir
        if not workdir.solver_checkpoint.exists():
            return None
        try:
            archive = read_archive(workdir.solver_checkpoint)
            stored, arrays = archive.manifest, archive.arrays
            conflicts = molecule_conflicts(Molecule.create(**stored["molecule"]), problem.molecule)
            changes = changed_keys(_identity(stored["config"]), _identity(problem.settings.config))
            orbitals = Orbitals(*(arrays[f"orbitals/{name}"] for name in Orbitals._fields))
            progress = stored["energies"], stored["costs"]
        except (DamagedArchiveError, KeyError, TypeError):
            raise InputError(
                f"{workdir.solver_checkpoint} is damaged. Choose another workdir, or delete this "
                "one to start again."
            ) from None
        conflicts += [was_and_is(key, *pair) for key, pair in changes.items()]
        if conflicts:
            raise workdir.another_calculation(conflicts[0])
        return cls(problem, orbitals, *progress, archive)

    def save(self, state: object) -> None:
        workdir, molecule = self.problem.workdir, dataclasses.asdict(self.problem.molecule)
        manifest: dict[str, object] = {"config": self.problem.settings.config, "molecule": molecule}
        manifest |= {"energies": self.energies, "costs": self.costs}
        trees = {"orbitals": self.orbitals, "state": state}
        write_archive(workdir.solver_checkpoint, manifest, trees)
        rows = (f"{step},{energy!r}\n" for step, energy in enumerate(self.energies, 1))
        with atomic_write(workdir.solver_history) as file:
            file.write("".join(["step,energy\n", *rows]).encode())


def _identity(config: Config) -> Config:
    section = config["contract"] | {"state": config["contract"]["state"] or "mps"}
    unused = "layers" if section["state"] == "mps" else "bond"
    kept = {key: value for key, value in section.items() if key not in (*_FREE, unused)}
    return {"seed": config["seed"], "contract": kept}
