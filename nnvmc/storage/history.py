"""`train.csv`: one row for each training step."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnvmc.step import Metrics
from nnvmc.storage.files import atomic_write, explain_write_failure

COLUMNS = ("step", *Metrics._fields)


def start_history(path: Path, n_steps: int) -> None:
    """Keep the rows of steps 1 to `n_steps`; a resumed run will write the later ones again."""
    rows = [row for row in _whole_rows(path) if int(row[0]) <= n_steps]
    with atomic_write(path) as file:
        file.write("".join(",".join(row) + "\n" for row in [COLUMNS, *rows]).encode())


def append_history(path: Path, first_step: int, rows: Sequence[Any]) -> None:
    # Nine significant digits give back a float32 exactly.
    lines = (
        f"{first_step + i},{','.join(f'{x:.9g}' for x in row)}\n" for i, row in enumerate(rows)
    )
    with explain_write_failure(path), path.open("a") as file:
        file.writelines(lines)


def read_history(path: Path) -> dict[str, np.ndarray]:
    """Each column by name."""
    table = np.array(_whole_rows(path), float).reshape(-1, len(COLUMNS))
    return dict(zip(COLUMNS, table.T, strict=True))


def _whole_rows(path: Path) -> list[Sequence[str]]:
    """The data rows, without a last one that a crash cut short."""
    if not path.exists():
        return []
    rows = csv.reader(path.read_text(errors="replace").replace("\0", "").split("\n")[:-1])
    return [row for row in rows if len(row) == len(COLUMNS) and row[0].isdecimal()]
