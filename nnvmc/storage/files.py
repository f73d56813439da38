"""Writes that a crash cannot leave half done."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from nnvmc.errors import RunError


@contextlib.contextmanager
def explain_write_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror}. Free some space or correct the permissions, "
            "then run the same command again."
        ) from error


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    with explain_write_failure(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    with contextlib.suppress(RunError):  # some file systems cannot do this for a directory
        flush_to_disk(path.parent)


def flush_to_disk(path: Path) -> None:
    """Make a file's content, or a directory's names, outlast a power cut."""
    with explain_write_failure(path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, content: object) -> None:
    """Strict JSON: a number that is not finite becomes null."""
    finite = json.loads(json.dumps(content), parse_constant=lambda _: None)
    with atomic_write(path) as file:
        file.write(json.dumps(finite, indent=2).encode() + b"\n")
