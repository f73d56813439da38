"""A file that only grows, and that a resumed run cuts back to what its checkpoint knows."""

import os
import zlib
from pathlib import Path

from nnvmc.errors import warn
from nnvmc.storage.files import explain_write_failure, flush_to_disk
from nnvmc.storage.workdir import Workdir

_TAIL = 4096  # bytes, by which a file is recognised


class Appended:
    def __init__(self, workdir: Workdir, path: Path) -> None:
        self._workdir, self._path = workdir, path

    def append(self, content: bytes) -> None:
        with explain_write_failure(self._path), self._path.open("ab") as file:
            file.write(content)

    def mark(self) -> list[int]:
        """For a checkpoint. All that is written so far is then on the disk."""
        if not self._path.exists():
            return [0, 0]
        flush_to_disk(self._path)
        return self._mark_at(self._path.stat().st_size)

    def cut_back(self, mark: list[int]) -> None:
        """A file that someone has changed since is set aside instead."""
        if self._path.exists() and self._mark_at(mark[0]) == mark:
            with explain_write_failure(self._path):
                os.truncate(self._path, mark[0])
        elif mark[0]:
            warn(f"{self._path} was changed or removed, so it begins anew.", lasting=False)
            if self._path.exists():
                self._workdir.set_aside(self._path)

    def _mark_at(self, size: int) -> list[int]:
        with self._path.open("rb") as file:
            start = file.seek(max(0, size - _TAIL))
            return [size, zlib.crc32(file.read(size - start))]
