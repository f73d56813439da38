"""Log lines on stderr."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from tqdm import tqdm

from nnvmc.errors import Warnings
from nnvmc.runtime import cluster


class _Printer(logging.Handler):
    def __init__(self, subject: str) -> None:
        super().__init__()
        self._prefix = subject and f"[{subject}] "

    def emit(self, record: logging.LogRecord) -> None:
        kind = "warning: " if record.levelno >= logging.WARNING else ""
        if cluster.is_leader():
            tqdm.write(self._prefix + kind + record.getMessage(), file=sys.stderr)


@contextlib.contextmanager
def labelled(subject: str) -> Iterator[None]:
    """Print the package's log on stderr. Each line names the `subject`, or else an outer one.

    `logging.getLogger("nnvmc").setLevel(logging.WARNING)` silences all but the warnings.
    """
    logger = logging.getLogger("nnvmc")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    before = logger.handlers, logger.propagate
    if subject or not any(isinstance(h, _Printer) for h in logger.handlers):
        others = (h for h in logger.handlers if not isinstance(h, _Printer))
        logger.handlers = [*others, _Printer(subject)]
    logger.propagate = False  # a root handler, such as absl's, would print each line again
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """For work that will be done again, with its messages."""
    logger = logging.getLogger("nnvmc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with Warnings().collecting():
            yield
    finally:
        logger.setLevel(level)


@contextlib.contextmanager
def reporting(subject: str = "", warnings: Warnings | None = None) -> Iterator[Warnings]:
    """`labelled`, and collecting the warnings, after any earlier ones."""
    with labelled(subject), (warnings or Warnings()).collecting() as collected:
        yield collected
