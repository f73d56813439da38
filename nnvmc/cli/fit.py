"""Fit a SchNet potential to energies and forces. The same command again resumes."""

import argparse
import json

from nnvmc.cli.arguments import add_run, read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="PATH", help="a scan's work directory, or extended xyz in eV and angstrom"
    )
    add_run(parser)


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    from nnvmc.potential.run import dry_run, fit

    given = arguments.data, arguments.workdir, read_config(arguments.config, overrides)
    if arguments.dry_run:
        print(json.dumps(dry_run(*given)))
    else:
        fit(*given)
