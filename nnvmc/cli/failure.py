"""How a command ends when it does not succeed."""

import sys
import traceback

from nnvmc.errors import InputError, RunError


def report(error: BaseException) -> None:
    if isinstance(error, InputError | RunError):
        print(f"error: {error}", file=sys.stderr, flush=True)
    elif isinstance(error, KeyboardInterrupt):
        print("interrupted", file=sys.stderr, flush=True)
    else:
        traceback.print_exception(error)


def exit_status(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return 130
    return 2 if isinstance(error, InputError) else 1
