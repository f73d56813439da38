"""`determinants.npz`: what `contract` exports, and `baseline_from` reads."""

import dataclasses
from pathlib import Path

from nnvmc.errors import InputError
from nnvmc.storage.archive import read_archive, write_archive
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.baseline import Baseline
from nnvmc.systems.molecule import Molecule, molecule_conflicts


def write_determinants(path: Path, molecule: Molecule, baseline: Baseline) -> None:
    """The weights are the whole state's amplitudes, so their squares sum to the share kept."""
    write_archive(path, {"molecule": dataclasses.asdict(molecule)}, baseline.arrays())


def read_determinants(source: str | Path, molecule: Molecule) -> Baseline:
    """From the file or its work directory, if they are `molecule`'s."""
    workdir = Workdir(source)
    try:
        archive = read_archive(workdir.determinants if workdir.root.is_dir() else workdir.root)
        theirs = Molecule.create(**archive.manifest["molecule"])
        baseline = Baseline.from_arrays(archive.arrays)
    except (InputError, KeyError, TypeError) as error:
        cause = error if isinstance(error, InputError) else f"{source} holds no determinants."
        raise InputError(
            f"baseline_from: {cause} Give the work directory of a finished `nnvmc contract`."
        ) from None
    for conflict in molecule_conflicts(theirs, molecule):
        raise InputError(
            f"baseline_from: {source} is of another system: {conflict}. Run `nnvmc contract` "
            "with this run's system keys."
        )
    return baseline
