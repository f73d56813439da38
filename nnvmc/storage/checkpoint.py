"""Checkpoints, and the parameters-only export that shares their format."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from nnvmc.chemistry.baseline import Baseline
from nnvmc.errors import InputError
from nnvmc.storage.archive import Archive, DamagedArchiveError, below, read_archive, write_archive
from nnvmc.storage.upgrade import upgraded_arrays, upgraded_config
from nnvmc.systems.molecule import Molecule
from nnvmc.types import Params, Walkers

StageName = Literal["pretrain", "train"]


@dataclasses.dataclass(frozen=True)
class Header:
    """All that is needed, besides the arrays, to rebuild a wave function."""

    run_id: str  # the same in all files of one run
    stage: StageName
    step: int  # steps done in that stage
    config: dict[str, Any]
    molecule: Molecule
    versions: dict[str, str]
    others: tuple[Molecule, ...] = ()  # that a joint run has after the first
    warnings: Sequence[str] = ()  # the lasting ones so far
    changes: Sequence[dict[str, Any]] = ()  # of settings on the way: stage, step, key, was and now
    replaced_walkers: int = 0
    rollbacks: int = 0  # each has halved the pace
    reached: float | None = None  # Ha, the tightest `train.tolerance` that holds at this step
    minutes: float = 0.0  # of `train.minutes` that are spent
    joined: Sequence[int] = ()  # of several states, the step after which each was added

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        fields = {f.name: stored[f.name] for f in dataclasses.fields(cls) if f.name in stored}
        fields["others"] = tuple(Molecule.create(**other) for other in stored.get("others", ()))
        fields["molecule"] = Molecule.create(**stored["molecule"])
        fields["config"] = upgraded_config(stored["config"], fields["molecule"])
        return cls(**fields)

    @property
    def molecules(self) -> tuple[Molecule, ...]:
        return self.molecule, *self.others

    @property
    def n_states(self) -> int:
        return len(self.joined) or 1

    @property
    def training_steps(self) -> int:
        return self.step if self.stage == "train" else 0


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    header: Header
    archive: Archive

    def of_system(self, index: int) -> "Checkpoint":
        """A joint run's checkpoint, as if one of its molecules had been trained alone."""
        header = dataclasses.replace(self.header, molecule=self.header.molecules[index], others=())
        own, arrays = f"walkers/{index}/", self.archive.arrays
        arrays = {key.replace(own, "walkers/"): x for key, x in arrays.items()}
        return Checkpoint(header, dataclasses.replace(self.archive, arrays=arrays))

    def of_state(self, index: int) -> "Checkpoint":
        """Likewise for one of its states, in the order of their training."""
        if not self.header.joined:
            return self
        config = self.header.config | {"system": self.header.config["system"] | {"states": 1}}
        paths = ((key.split("/"), x) for key, x in self.archive.arrays.items())
        arrays = {"/".join([p[0], *p[2:]]): x for p, x in paths if p[1:2] == [str(index)]}
        header = dataclasses.replace(self.header, config=config, joined=())
        return Checkpoint(header, dataclasses.replace(self.archive, arrays=arrays))

    def of_member(self, index: int) -> "Checkpoint":
        return self.of_state(index) if self.header.joined else self.of_system(index)

    def walkers(self, n_walkers: int, dtype: DTypeLike) -> Walkers | None:
        """The stored walkers, repeated or cut to `n_walkers`; None in an export."""
        if "walkers/r" not in self.archive.arrays:
            return None
        r = self.archive.arrays["walkers/r"].astype(dtype)
        step_size = self.archive.arrays["walkers/step_size"].astype(dtype)
        return Walkers.of(r[np.arange(n_walkers) % len(r)], step_size)

    def iterate(self, shapes: Params) -> Params:
        """The parameters from which the optimiser goes on. Under "params" may be their average."""
        is_averaged = bool(below(self.archive.arrays, "iterate"))
        return self.archive.restore("iterate" if is_averaged else "params", shapes)

    def baseline(self) -> Baseline:
        try:
            return Baseline.from_arrays(below(self.archive.arrays, "baseline"))
        except KeyError as error:
            raise InputError(
                f"{self.archive.path} lacks baseline/{error.args[0]}, without which its parameters "
                "mean nothing. Use a file as nnvmc wrote it."
            ) from None


def write_checkpoint(path: Path, header: Header, trees: Mapping[str, object]) -> None:
    write_archive(path, dataclasses.asdict(header), trees)


def read_checkpoint(path: Path) -> Checkpoint:
    return as_checkpoint(read_archive(path))


def as_checkpoint(archive: Archive) -> Checkpoint:
    try:
        header = Header.from_dict(archive.manifest)
    except (KeyError, TypeError, ValueError):
        raise DamagedArchiveError(f"{archive.path} does not hold a wave function.") from None
    return Checkpoint(header, dataclasses.replace(archive, arrays=upgraded_arrays(archive.arrays)))
