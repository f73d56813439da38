"""A survey's measurements: one file for each cell, so that parts can be made apart and merged."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from ml_collections import ConfigDict

from nnvmc.config.schema import changed_keys
from nnvmc.errors import InputError, was_and_is
from nnvmc.profiling.record import Report
from nnvmc.storage.digest import digest
from nnvmc.storage.files import explain_write_failure, write_json
from nnvmc.storage.workdir import Workdir
from nnvmc.survey.grid import Cell

VERSION = 1
# No measurement depends on these. A time does depend on some that are neutral to a run.
_NEUTRAL = "workdir", "what_if.", "checkpoint.", "contract.", "scan.", "evaluate."


class Record(TypedDict):
    version: int
    cell: list[str]
    profile: Report
    efficiency: dict[str, float] | None


class Records:
    """Those of one work directory. All come from one config, on one model of device."""

    def __init__(
        self, workdir: Workdir, base: ConfigDict, check: Callable[[Record], object]
    ) -> None:
        """`check` must raise if the report could not use a record."""
        self._folder, self._base, self._check = workdir.cells, base, check
        self.by_cell: dict[Cell, Record] = {}
        for path, record in self._read(self._folder):
            self.by_cell[self._admitted(record, path)] = record

    def add(self, record: Record) -> None:
        cell = self._admitted(record, "This machine's cell")
        name = re.sub(r"\W+", "_", str(cell))[:80]
        with explain_write_failure(self._folder):
            self._folder.mkdir(exist_ok=True)
        write_json(self._folder / f"{name}_{digest(cell)[:6]}.json", record)
        self.by_cell[cell] = record

    def merge(self, other: Workdir) -> None:
        """Copy the cells that are missing here, and those that have more to tell."""
        found = self._read(other.cells)
        if not found:
            raise InputError(f"{other.root} holds no cells. Give --merge a survey's directory.")
        for path, record in found:
            own = self.by_cell.get(self._admitted(record, path))
            if not own or extras(own) < extras(record):
                self.add(record)

    def _read(self, folder: Path) -> list[tuple[Path, Record]]:
        found = []
        for path in sorted(folder.glob("[!.]*.json")):
            try:
                record = json.loads(path.read_bytes())
                if record["version"] != VERSION:
                    raise InputError(f"{path} is from a later release. Upgrade nnvmc to read it.")
                self._check(record)
            except InputError:
                raise
            except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
                raise InputError(
                    f"{path} is not a whole cell. Copy it again, or delete it to measure it anew."
                ) from None
            found.append((path, record))
        return found

    def _admitted(self, record: Record, source: Path | str) -> Cell:
        cell, profile = Cell(*record["cell"]), record["profile"]
        changes = changed_keys(profile["config"], cell.config(self._base))
        if changes.get("system.unit") == ("angstrom", None):  # as format 1 spelt the default
            del changes["system.unit"]
        for key in (key for key in changes if not key.startswith(_NEUTRAL)):
            raise InputError(
                f"{source} is of another survey: {was_and_is(key, *changes[key])}. Give all parts "
                "the same config, or choose another workdir."
            )
        for device in {x["profile"]["device"] for x in self.by_cell.values()} - {profile["device"]}:
            raise InputError(
                f"{source} was measured on {profile['device']}, and the other cells on {device}. "
                "Give each model of device its own workdir."
            )
        return cell


def extras(record: Record) -> set[str]:
    """What a cell has besides its profile."""
    has_counters = any("sm_percent" in kernel for kernel in record["profile"]["kernels"])
    given = {"counters": has_counters, "efficiency": record["efficiency"]}
    return {name for name, is_there in given.items() if is_there}
