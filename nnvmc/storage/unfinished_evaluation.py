"""The checkpoint of an evaluation, which is deleted once its result is written."""

import itertools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnvmc.errors import warn
from nnvmc.storage.archive import DamagedArchiveError, read_archive, write_archive
from nnvmc.storage.workdir import Workdir

_log = logging.getLogger(__name__)


def write_unfinished(path: Path, subject: str, step: int, arrays: Mapping[str, object]) -> None:
    write_archive(path, {"subject": subject, "step": step}, arrays)


def find_unfinished(workdir: Workdir, subject: str, n_steps: int) -> dict[str, Any]:
    """The `path` of this evaluation's checkpoint, and its `arrays` if it has begun.

    Another evaluation's checkpoint is left as it is, so that a short one cannot undo a long one.
    """
    usual = workdir.unfinished_evaluation
    for path in sorted(usual.parent.glob(f"{usual.stem}*.npz")):
        try:
            archive = read_archive(path)
        except DamagedArchiveError as error:
            warn(f"{error} The evaluation starts again.", lasting=False)
            path.unlink()
            continue
        if archive.manifest.get("subject") == subject and archive.manifest["step"] <= n_steps:
            _log.info("Resuming the evaluation at step %d.", archive.manifest["step"])
            return {"path": str(path), "arrays": archive.arrays}
    paths = (usual.with_suffix(f".{n}.npz") if n else usual for n in itertools.count())
    return {"path": str(next(path for path in paths if not path.exists())), "arrays": None}
