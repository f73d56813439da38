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
def reporting(subject: str = "", warnings: Warnings | None = None) -> Iterator[Warnings]:
    """Print the package's log on stderr, and collect its warnings, after any earlier `warnings`.

    Each line names the `subject`, if there is one.
    `logging.getLogger("nnvmc").setLevel(logging.WARNING)` silences all but the warnings.
    """
    logger = logging.getLogger("nnvmc")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    before = logger.handlers, logger.propagate
    logger.handlers = [h for h in logger.handlers if not isinstance(h, _Printer)]
    logger.handlers.append(_Printer(subject))
    logger.propagate = False  # a root handler, such as absl's, would print each line again
    try:
        with (warnings or Warnings()).collecting() as collected:
            yield collected
    finally:
        logger.handlers, logger.propagate = before
