"""The training metrics as TensorBoard's events."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnvmc.errors import InputError
from nnvmc.storage.files import explain_write_failure
from nnvmc.vmc.step import Metrics


def check_installed() -> None:
    if not importlib.util.find_spec("tensorboard"):
        raise InputError("tensorboard is set, but not installed. Run `pip install tensorboard`.")


class Events:
    """A resumed run starts another file, whose steps TensorBoard puts in place of repeated ones."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: Any = None

    def add(self, rows: Mapping[int, Metrics], prefix: str = "") -> None:
        from tensorboard.summary import Writer

        with explain_write_failure(self._folder):
            self._writer = self._writer or Writer(str(self._folder.absolute()))
            for step, row in rows.items():
                for name, value in row._asdict().items():
                    self._writer.add_scalar(prefix + name, value, step)
            self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
