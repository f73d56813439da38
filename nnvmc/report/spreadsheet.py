"""Rows as a CSV file that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from nnvmc.storage.files import atomic_write


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(map(_inert, row.values()) for row in rows)])
    with atomic_write(path) as file:
        file.write(text.getvalue().encode(errors="replace"))


def _inert(cell: object) -> object:
    """A spreadsheet would run text such as `--flag` or `=cmd` as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+@-](?![\d.]+$)", cell)
    return f"'{cell}" if is_formula else cell
