"""`determinants.npz`: what `contract` exports, and `baseline_from` reads."""

import dataclasses
import logging
from pathlib import Path

from jax import Array

from nnvmc.chemistry.baseline import Baseline
from nnvmc.errors import InputError, warn
from nnvmc.storage.archive import read_archive, write_archive
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.conflicts import molecule_conflicts
from nnvmc.systems.molecule import Molecule

_log = logging.getLogger(__name__)

_LEAST_WEIGHT = 0.5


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


def report_weight(source: str, weights: Array) -> None:
    """Say how much of the solver's state the determinants in use hold."""
    share = weights @ weights
    _log.info("Determinants from %s: %d, of weight %.4f.", source, len(weights), share)
    if share < _LEAST_WEIGHT:
        warn(
            f"The determinants from baseline_from hold only {100 * share:.2g}% of their state, and "
            "may be a worse start than Hartree-Fock. Use more of them, or other contract.orbitals."
        )
