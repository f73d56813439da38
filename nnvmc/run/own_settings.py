"""The settings of a command that trains no wave function: what is stored, plus what is stated."""

import os
from collections.abc import Mapping

from ml_collections import ConfigDict

from nnvmc.config.effects import inherited, replaced
from nnvmc.config.schema import Settings, changed_keys, own_copy, resolve
from nnvmc.config.statements import assign
from nnvmc.errors import was_and_is
from nnvmc.storage.archive import Archive, read_archive
from nnvmc.storage.claims import Kind
from nnvmc.storage.workdir import Workdir


def with_arguments(base: ConfigDict | None, keys: Mapping[str, object]) -> Settings:
    """`base`, with each of the dotted `keys` that is not None as the user's statement."""
    config = own_copy(base)
    resolve(config)
    stated = {k: os.fspath(x) if isinstance(x, os.PathLike) else x for k, x in keys.items()}
    assign(config, {key: value for key, value in stated.items() if value is not None}, "user")
    return resolve(config)


def continued(
    settings: Settings, workdir: Workdir, kind: Kind, section: str, free: tuple[str, ...]
) -> tuple[Settings, Archive | None]:
    """With the directory's record, if it has one. Of the `section`, only `free` keys may change."""
    workdir.check(kind)
    if not workdir.record(kind).exists():
        return settings, None
    stored = read_archive(workdir.record(kind))
    old = {key: stored.manifest["config"][key] for key in (section, "seed", "precision", "kernels")}
    config = inherited(settings, old)
    for key, pair in changed_keys(old, config).items():
        if key not in (*free, "kernels"):
            raise workdir.another_calculation(was_and_is(key, *pair))
    return replaced(settings, config), stored
