"""Finding the parameters that a path stands for."""

import os

from nnvmc.errors import InputError
from nnvmc.storage.archive import DamagedArchiveError
from nnvmc.storage.checkpoint import Checkpoint, read_checkpoint
from nnvmc.storage.checkpoint_folder import CheckpointFolder
from nnvmc.storage.workdir import Workdir


def newest_parameters(path: str | os.PathLike) -> Checkpoint:
    """The file itself, or the later of a work directory's newest checkpoint and its export."""
    workdir = Workdir(path)
    if workdir.root.is_file():
        return read_checkpoint(workdir.root)
    folder = CheckpointFolder(workdir)
    checkpoint = folder.newest()
    try:
        export = read_checkpoint(workdir.export)
    except DamagedArchiveError:
        export = None
    if export and checkpoint:
        is_later = export.header.step > checkpoint.header.training_steps
        return export if is_later and folder.owns(export.header) else checkpoint
    if found := export or checkpoint:
        return found
    raise InputError(
        f"{path} holds no usable checkpoint or params.npz. Give the work directory of a run."
    )
