"""The container of all stored arrays: an `.npz` file with a JSON manifest."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from nnvmc.errors import InputError
from nnvmc.storage.files import atomic_write
from nnvmc.types import Arrays

Tree = TypeVar("Tree")

FORMAT = "nnvmc"
VERSION = 2


class DamagedArchiveError(InputError):
    """The file is not a whole archive of ours."""


@dataclasses.dataclass(frozen=True)
class Archive:
    path: Path
    manifest: dict[str, Any]
    arrays: Arrays  # by path, such as "params/head/up/kernel"

    def has_paths_of(self, name: str, template: object) -> bool:
        return _by_path({name: template}).keys() == {
            k for k in self.arrays if k.partition("/")[0] == name
        }

    def restore(self, name: str, template: Tree) -> Tree:
        """The tree stored as `name`, in the structure and dtypes of `template`."""
        wanted = _by_path({name: template})
        stored = {k: x for k, x in self.arrays.items() if k.partition("/")[0] == name}
        problems = [f"{key} is missing" for key in wanted if key not in stored]
        problems += [f"{key} is unexpected" for key in stored if key not in wanted]
        problems += [
            f"{key} has shape {x.shape}, not {wanted[key].shape}"
            for key, x in stored.items()
            if key in wanted and x.shape != wanted[key].shape
        ]
        if problems:
            raise InputError(
                f"{self.path} does not fit the model: {'; '.join(problems[:5])}. Restore the code "
                "that wrote it, or choose another workdir."
            )
        leaves = [stored[key].astype(like.dtype) for key, like in wanted.items()]
        return jax.tree.unflatten(jax.tree.structure(template), leaves)


def below(arrays: Arrays, path: str) -> Arrays:
    """Those within `path`, by the rest of their names."""
    return {k.removeprefix(f"{path}/"): x for k, x in arrays.items() if k.startswith(f"{path}/")}


def write_archive(path: Path, manifest: dict[str, object], trees: Mapping[str, object]) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION} | manifest)
    arrays = _by_path(jax.device_get(trees))
    with atomic_write(path) as file:
        np.savez(
            file, allow_pickle=False, manifest=np.frombuffer(text.encode(), np.uint8), **arrays
        )


def read_archive(path: Path) -> Archive:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as content:
            arrays = dict(content)  # reading each member checks its CRC
        manifest = json.loads(arrays.pop("manifest").tobytes())
        is_ours, version = manifest["format"] == FORMAT, int(manifest["version"])
    except Exception:  # damage shows as any of a dozen errors of zipfile, zlib and NumPy
        is_ours = False
    if not is_ours:
        raise DamagedArchiveError(f"{path} is unreadable, damaged, or not a file of nnvmc's.")
    if version > VERSION:
        raise InputError(
            f"{path} has format version {version}, and this nnvmc reads up to {VERSION}. "
            "Upgrade nnvmc."
        )
    return Archive(path, manifest, arrays)


def _by_path(trees: object) -> Arrays:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(trees)
    }
