"""Log lines on stderr, and the warnings among them that belong in a result."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from tqdm import tqdm

from nnvmc import cluster


class _Recorder(logging.Handler):
    def __init__(self, subject: str, warnings: list[str]) -> None:
        super().__init__()
        self._prefix, self.warnings = subject and f"[{subject}] ", warnings

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            if message in self.warnings:
                return
            self.warnings.append(message)
            message = f"warning: {message}"
        if cluster.is_leader():
            tqdm.write(self._prefix + message, file=sys.stderr)


@contextlib.contextmanager
def reporting(subject: str = "", warnings: list[str] | None = None) -> Iterator[list[str]]:
    """Print the package's log on stderr; yields a growing list of its warnings.

    Each line names the `subject`, if there is one. `warnings` is a list to go on with.
    `logging.getLogger("nnvmc").setLevel(logging.WARNING)` silences all but the warnings.
    """
    logger = logging.getLogger("nnvmc")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    recorder = _Recorder(subject, [] if warnings is None else warnings)
    before = logger.handlers, logger.propagate
    logger.handlers = [h for h in logger.handlers if not isinstance(h, _Recorder)] + [recorder]
    logger.propagate = False  # a root handler, such as absl's, would print each line again
    try:
        yield recorder.warnings
    finally:
        logger.handlers, logger.propagate = before
