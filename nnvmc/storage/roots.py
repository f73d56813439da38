"""The work directory's cache of the CASSCF states from which excited states start."""

import contextlib
import json
import operator

import numpy as np

from nnvmc.chemistry import roots
from nnvmc.chemistry.baseline import Baseline
from nnvmc.storage.archive import DamagedArchiveError, below, read_archive, write_archive
from nnvmc.storage.orbitals import Store
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.molecule import Molecule


def cached_roots(
    workdir: Workdir,
    molecule: Molecule,
    basis: str,
    count: int,
    key: str,
    store: Store = operator.call,
) -> roots.Roots:
    """Those in `workdir` if they answer this very question; else solve, and store."""
    subject = json.loads(json.dumps([molecule.identity(), basis, count]))
    with contextlib.suppress(DamagedArchiveError):
        archive = read_archive(workdir.roots)
        if archive.manifest.get("subject") == subject:
            each = (below(archive.arrays, f"baselines/{k}") for k in range(count))
            return roots.Roots([*map(Baseline.from_arrays, each)], archive.arrays["levels"])
    found = roots.solve(molecule, basis, count, key)
    store(write_archive, workdir.roots, {"subject": subject}, found._asdict())
    return found


def cached_levels(workdir: Workdir) -> np.ndarray | None:
    with contextlib.suppress(DamagedArchiveError):
        return read_archive(workdir.roots).arrays["levels"]
    return None
