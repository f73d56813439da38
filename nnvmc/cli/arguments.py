"""Argument parsing that the commands share."""

import argparse
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from nnvmc.errors import InputError

if TYPE_CHECKING:
    from ml_collections import ConfigDict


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


def add_config(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--config",
        required=required,
        metavar="FILE[:ARG]",
        help="a Python file with get_config(), such as experiments/lih_ferminet.py",
    )
    parser.epilog = "--config.KEY=VALUE overrides any key, as in --config.system.molecule=H2."


def add_molecule(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("molecule", metavar="MOLECULE", help="a file, a built-in name, or 'H 0 0 0; H 0 0 0.74'")
    add("--unit", metavar="U", help="angstrom (default) or bohr, where the input does not say")


def add_electrons(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--charge", type=int, metavar="Q", help="default: what the file says, or 0")
    add("--spin", type=int, metavar="S", help="N_up - N_down (default: the ground state's)")
    add(
        "--ecp",
        metavar="NAME|none",
        help="a pseudopotential (default: ccecp beyond neon, or from boron on in a large molecule)",
    )


def add_run(parser: argparse.ArgumentParser) -> None:
    """For a command that needs no config."""
    add = parser.add_argument
    add("--workdir", metavar="DIR", help="default: under runs/, named after the input")
    add("--config", metavar="FILE[:ARG]", help="settings to use in place of the chosen ones")
    add("--dry_run", action="store_true", help="print what it would run as JSON, and stop")
    parser.epilog = "--config.KEY=VALUE sets any key, as in --config.seed=1."


def add_stored_run(
    parser: argparse.ArgumentParser, source: str = "the run's work directory"
) -> None:
    parser.add_argument("--workdir", required=True, metavar="DIR", help=source)
    parser.add_argument(
        "--walkers", type=at_least(1), metavar="N", help="Markov chains (default: the run's own)"
    )
    parser.add_argument(
        "--allow_import",
        action="store_true",
        help="import the modules of a user's own parts, which runs their code",
    )


def read_config(spec: str | None, overrides: dict[str, str]) -> "ConfigDict":
    from nnvmc.config import default_config, load_config
    from nnvmc.config.overrides import apply_overrides
    from nnvmc.report.messages import reporting

    with reporting():
        config = default_config() if spec is None else load_config(spec)
        apply_overrides(config, overrides)
    return config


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
