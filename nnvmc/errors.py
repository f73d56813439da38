"""The failures that reach users as a message rather than a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Input was refused. The message names the cause and the fix; commands exit with 2."""


class RunError(RuntimeError):
    """A run that had started could not go on; commands exit with 1."""


class OutOfMemoryError(RunError):
    """The device is too small for the config."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `word`, or else all of them."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_folded.values())}."


def was_and_is(key: str, old: object, new: object) -> str:
    return f"{key} was {old} and is now {new}"
