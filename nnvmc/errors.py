"""What reaches users as a message: failures without a traceback, and warnings as data."""

import contextlib
import contextvars
import dataclasses
import difflib
import logging
from collections.abc import Iterable, Iterator

_log = logging.getLogger("nnvmc")


class InputError(ValueError):
    """Input was refused. The message names the cause and the fix; commands exit with 2."""


class RunError(RuntimeError):
    """A run that had started could not go on; commands exit with 1."""


class OutOfMemoryError(RunError):
    """The device is too small for the config."""


@dataclasses.dataclass
class Warnings:
    """The sentences that `warn` was given, each once, whatever the log shows of them."""

    lasting: list[str] = dataclasses.field(default_factory=list)  # true of the run from now on
    passing: list[str] = dataclasses.field(default_factory=list)  # about this command alone

    @property
    def sentences(self) -> list[str]:
        return self.lasting + self.passing

    @contextlib.contextmanager
    def collecting(self) -> Iterator["Warnings"]:
        """Within the block, `warn` adds to this list, and to no outer one."""
        token = _collector.set(self)
        try:
            yield self
        finally:
            _collector.reset(token)


_collector: contextvars.ContextVar[Warnings | None] = contextvars.ContextVar("warn", default=None)


def warn(sentence: str, lasting: bool = True) -> None:
    """Give the result that is being made a warning, and show it."""
    warnings = _collector.get() or Warnings()
    if sentence not in warnings.sentences:
        (warnings.lasting if lasting else warnings.passing).append(sentence)
        _log.warning("%s", sentence)


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the known name nearest to `word`, or else all of them."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {prefix + by_folded[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_folded.values())}."


def was_and_is(key: str, old: object, new: object) -> str:
    return f"{key} was {old} and is now {new}"
