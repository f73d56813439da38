"""Measure each precision mode's error and speed on a trained wave function."""

import argparse

from nnvmc.cli.arguments import add_stored_run, at_least


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stored_run(parser)
    parser.add_argument(
        "--steps",
        type=at_least(1),
        default=100,
        metavar="N",
        help="batches of walkers (default: 100)",
    )
    parser.add_argument("--modes", metavar="A,B", help="precision modes (default: all)")
    parser.add_argument("--system", metavar="N", help="which molecule of a joint run, from 0")


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    from nnvmc.audit import audit
    from nnvmc.layers.precision import MODES

    a = arguments
    modes = MODES if a.modes is None else [mode.strip() for mode in a.modes.split(",")]
    audit(a.workdir, a.steps, a.walkers, modes, a.allow_import, a.system)
