"""The layout of a work directory."""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from nnvmc.errors import InputError
from nnvmc.storage.archive import DamagedArchiveError
from nnvmc.storage.checkpoint import Checkpoint, Header, read_checkpoint, write_checkpoint
from nnvmc.storage.files import explain_write_failure
from nnvmc.types import State

_log = logging.getLogger(__name__)


class Workdir:
    def __init__(self, root: str | os.PathLike) -> None:
        self.root = Path(root).expanduser()
        self.config = self.root / "config.json"
        self.history = self.root / "train.csv"
        self.result = self.root / "result.json"
        self.plot = self.root / "energy.png"
        self.export = self.root / "params.npz"
        self.evaluation = self.root / "evaluation.npz"
        self.hartree_fock = self.root / "hartree_fock.npz"
        self.checkpoints = self.root / "checkpoints"
        self.profile = self.root / "profile.json"
        self.profile_page = self.root / "profile.html"
        self.profile_trace = self.root / "profile.trace.json.gz"
        self.sweep = self.root / "sweep.csv"
        self.sweep_plot = self.root / "sweep.png"
        self.sweep_rows = self.root / "sweep.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Create the directory and be its only writer. The lock ends with the process."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock = (self.root / ".lock").open("w")
        except OSError as error:
            raise InputError(
                f"Cannot use {self.root} as a work directory: {error.strerror}. Choose another "
                "workdir."
            ) from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"Another process is running in {self.root}. Wait for it to end, or choose "
                    "another workdir."
                ) from None
            except OSError:
                _log.info("%s does not support locks; run one process in it at a time.", self.root)
            yield

    def save_checkpoint(self, header: Header, state: State, keep: int) -> None:
        path = self.checkpoints / f"{header.stage}_{header.step:09d}.npz"
        trees = {k: x for k, x in state._asdict().items() if k != "step"}
        with explain_write_failure(path):
            self.checkpoints.mkdir(exist_ok=True)
            write_checkpoint(path, header, trees)
            # Any file that sorts after this one is damaged, and must not count towards `keep`.
            for old in [p for p in self._checkpoint_paths() if p <= path][:-keep]:
                old.unlink()

    def export_params(self, header: Header, state: State) -> None:
        write_checkpoint(self.export, header, {"params": state.params})

    def retire_result(self) -> None:
        """Move a result aside that no longer describes the run."""
        with explain_write_failure(self.result), contextlib.suppress(FileNotFoundError):
            self.result.replace(self.root / "result.previous.json")

    def newest_checkpoint(self) -> Checkpoint | None:
        """The newest checkpoint that is whole."""
        for path in reversed(self._checkpoint_paths()):
            try:
                return read_checkpoint(path)
            except DamagedArchiveError as error:
                _log.warning("%s Skipping it.", error)
        return None

    @property
    def holds_a_run(self) -> bool:
        outputs = self.history, self.result, self.export
        return bool(self._checkpoint_paths()) or any(path.exists() for path in outputs)

    def _checkpoint_paths(self) -> list[Path]:
        """Oldest first: "pretrain" sorts before "train"."""
        return sorted(self.checkpoints.glob("*train_[0-9]*.npz"))
