"""Compare XLA presets, flag sets and config values, and recommend one. The same command resumes."""

import argparse
import re

from nnvmc.cli.arguments import add_config, at_least, read_config
from nnvmc.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add = parser.add_argument
    add("--presets", metavar="A,B", help="default: all, or with --vary or --flags the config's")
    add("--vary", action="append", default=[], metavar="KEY=V1,V2", help="may be repeated")
    add(
        "--flags",
        action="append",
        default=[],
        metavar="NAME=FLAGS",
        help="a row with these XLA flags on top of the config's preset; may be repeated",
    )
    add("--steps", type=at_least(1), default=20, metavar="N", help="timed steps")
    add("--timeout", type=float, default=900, metavar="S", help="for each row (default: 900)")
    add("--redo", action="store_true", help="measure finished rows again")


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    from nnvmc.sweep import sweep

    a = arguments
    vary = {key: split_values(text) for key, text in _pairs(a.vary, "--vary=KEY=V1,V2").items()}
    flags = _pairs(a.flags, "--flags=NAME=FLAGS")
    presets = None if a.presets is None else split_values(a.presets)
    sweep(read_config(a.config, overrides), presets, vary, flags, a.steps, a.timeout, a.redo)


def _pairs(texts: list[str], form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not name or not value.strip() or name.startswith("-"):
            raise InputError(f"{text!r} is incomplete. Write {form}.")
        if name in pairs:
            raise InputError(f"{name} is given twice. Give it once, as {form}.")
        pairs[name] = value
    return pairs


def split_values(text: str) -> list[str]:
    """Split at the commas outside brackets, so that a value can be a list."""
    values, depth = [""], 0
    for piece in re.split(r"([,()\[\]])", text):
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
        if piece == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += piece
    return [value.strip() for value in values]
