"""Measure a trained wave function, and rewrite its result.json."""

import argparse

from nnvmc.cli import distributed
from nnvmc.cli.arguments import add_stored_run, at_least
from nnvmc.errors import InputError
from nnvmc.observables import NAMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stored_run(parser)
    own = "(default: the run's own)"
    parser.add_argument("--steps", type=at_least(1), metavar="N", help=f"measurements {own}")
    parser.add_argument("--seed", type=at_least(0), metavar="N", help=f"random seed {own}")
    parser.add_argument(
        "--observables", metavar="A,B", help=f"any of {', '.join(NAMES)}, or all {own}"
    )
    distributed.add_arguments(parser)


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    if overrides:
        raise InputError("evaluate reads the run's own config. See nnvmc evaluate --help.")
    from nnvmc.stored_run import evaluate_run

    a = arguments
    with distributed.joined(arguments):
        evaluate_run(a.workdir, a.steps, a.walkers, a.seed, a.allow_import, a.observables)
