"""A work directory's checkpoints: which one to trust, and which to keep."""

import contextlib
import itertools
import re
from pathlib import Path

from nnvmc.errors import warn
from nnvmc.storage.archive import DamagedArchiveError
from nnvmc.storage.checkpoint import Checkpoint, Header, read_checkpoint, write_checkpoint
from nnvmc.storage.files import atomic_write, explain_write_failure
from nnvmc.storage.workdir import Workdir
from nnvmc.types import State

_NAME = re.compile(r"(pretrain|train)_([0-9]+)\.npz")


class CheckpointFolder:
    def __init__(self, workdir: Workdir) -> None:
        self._workdir = workdir

    def paths(self) -> list[Path]:
        """Oldest first."""
        found = self._workdir.checkpoints.glob("*.npz")
        return sorted((path for path in found if _NAME.fullmatch(path.name)), key=_position)

    def path_of(self, stage: str, step: int) -> Path:
        return self._workdir.checkpoints / f"{stage}_{step:09d}.npz"

    def newest(self) -> Checkpoint | None:
        """The newest checkpoint that is whole and belongs to this directory's run."""
        for path in reversed(self.paths()):
            try:
                return self._read(path)
            except DamagedArchiveError as error:
                warn(f"{error} Falling back to the checkpoint before it, if any.")
        return None

    def sound_before(self, step: int) -> Checkpoint | None:
        """The newest whole one of the training up to `step`, or else the oldest."""
        paths = [path for path in self.paths() if _position(path)[0] == "train"]
        earlier = [path for path in paths if _position(path)[1] <= step]
        for path in [*reversed(earlier), *paths[len(earlier) :]]:
            with contextlib.suppress(DamagedArchiveError):
                return self._read(path)
        return None

    def owns(self, header: Header) -> bool:
        """Without a readable `run_id`, any run's file is taken for this directory's own."""
        with contextlib.suppress(OSError):
            if found := re.fullmatch(rb"([0-9a-f]{16})\s*", self._workdir.run_id.read_bytes()):
                return found[1].decode() == header.run_id
        return True

    def claim(self, run_id: str) -> None:
        with atomic_write(self._workdir.run_id) as file:
            file.write(f"{run_id}\n".encode())

    def save(self, header: Header, state: State, keep: int, baseline: object = None) -> None:
        path = self.path_of(header.stage, header.step)
        trees: dict[str, object] = {
            "key": state.key,
            "params": state.best_params,
            "walkers": state.walkers,
        }
        trees |= {"opt_state": state.opt_state, "iterate": state.average and state.params}
        with explain_write_failure(path):
            path.parent.mkdir(exist_ok=True)
            write_checkpoint(path, header, trees | {"baseline": baseline})
            for old in [p for p in self.paths() if _position(p) <= _position(path)][:-keep]:
                old.unlink()

    def clear_after(self, path: Path) -> None:
        """Set later files aside, before a resumed run writes under their names."""
        for later in list(itertools.takewhile(lambda p: p != path, reversed(self.paths()))):
            self._workdir.set_aside(later)
        with explain_write_failure(self._workdir.checkpoints):
            for unfinished in self._workdir.checkpoints.glob(".*.partial"):
                unfinished.unlink()

    def _read(self, path: Path) -> Checkpoint:
        checkpoint = read_checkpoint(path)
        header = checkpoint.header
        if not self.owns(header):
            raise DamagedArchiveError(f"{path} belongs to another run.")
        is_export = not any(key.startswith("walkers/") for key in checkpoint.archive.arrays)
        if is_export or (header.stage, header.step) != _position(path):
            raise DamagedArchiveError(f"{path} is not the checkpoint that its name says.")
        return checkpoint


def _position(path: Path) -> tuple[str, int]:
    """The stage and the step. They sort in the order of a run, as "pretrain" precedes "train"."""
    stage, _, step = path.stem.partition("_")
    return stage, int(step)
