"""A molecule's energy to a tolerance, with nothing to tune. The same command again resumes."""

import argparse
import json
import time

from nnvmc.cli import distributed
from nnvmc.cli.arguments import add_electrons, add_molecule, add_run, read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_molecule(parser)
    add("--tolerance", type=float, metavar="HA", help="the distance from exact (default: 0.0016)")
    add("--minutes", type=float, metavar="M", help="stop after this time, converged or not")
    add_electrons(parser)
    add("--states", type=int, metavar="K", help="find the K lowest states of that spin")
    add("--observables", metavar="A,B", help="such as dipole,forces, or all")
    add_run(parser)
    distributed.add_arguments(parser)


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    started = time.monotonic()
    from nnvmc.train.automatic import Request

    request = Request(*(getattr(arguments, name) for name in Request._fields))
    with distributed.joined(arguments):
        config = read_config(arguments.config, overrides)
        if arguments.dry_run:
            print(json.dumps(request.dry_run(config)))
        else:
            request.run(config, started)
