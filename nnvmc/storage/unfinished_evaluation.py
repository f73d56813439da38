"""The checkpoint of an evaluation, which is deleted once its result is written."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

import jax

from nnvmc.storage.archive import DamagedArchiveError, read_archive, write_archive

_log = logging.getLogger(__name__)


def fingerprint(settings: Any, arrays: Any) -> str:
    """A digest of what is being measured: JSON values, and a tree of arrays."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for leaf in jax.tree.leaves(jax.device_get(arrays)):
        digest.update(leaf.tobytes())
    return digest.hexdigest()


def write_unfinished(path: Path, subject: str, step: int, arrays: dict[str, Any]) -> None:
    write_archive(path, {"subject": subject, "step": step}, arrays)


def read_unfinished(path: Path, subject: str, n_steps: int) -> dict[str, Any] | None:
    """The stored arrays, if they are the start of this very evaluation of `n_steps`."""
    if not path.exists():
        return None
    try:
        archive = read_archive(path)
    except DamagedArchiveError as error:
        _log.warning("%s The evaluation starts again.", error)
        return None
    if archive.manifest.get("subject") != subject or archive.manifest["step"] > n_steps:
        return None
    _log.info("Resuming the evaluation at step %d.", archive.manifest["step"])
    return archive.arrays
