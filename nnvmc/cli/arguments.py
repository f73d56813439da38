"""Argument parsing that the commands share."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from nnvmc.errors import InputError


class Parser(argparse.ArgumentParser):
    """Refuses input in one line, like the rest of the package, and guesses no abbreviations."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text} is not at least {minimum}")
        return int(text)

    return integer


def split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The other arguments, and the text given for each dotted key."""
    rest, overrides, pending = [], {}, list(argv)
    while pending:
        argument = pending.pop(0)
        if argument.startswith("--noconfig."):
            overrides[argument.removeprefix("--noconfig.")] = "false"
        elif argument.startswith("--config."):
            key, equals, text = argument.removeprefix("--config.").partition("=")
            if not equals:
                text = pending.pop(0) if pending and not pending[0].startswith("--") else "true"
            overrides[key] = text
        else:
            rest.append(argument)
    return rest, overrides
