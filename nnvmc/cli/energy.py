"""A molecule's energy to a tolerance, with nothing to tune. The same command again resumes."""

import argparse
import json
import time

from nnvmc.cli import distributed
from nnvmc.cli.arguments import read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("molecule", metavar="MOLECULE", help="a file, a built-in name, or 'H 0 0 0; H 0 0 0.74'")
    add("--tolerance", type=float, metavar="HA", help="the distance from exact (default: 0.0016)")
    add("--minutes", type=float, metavar="M", help="stop after this time, converged or not")
    add("--charge", type=int, metavar="Q", help="default: what the file says, or 0")
    add("--spin", type=int, metavar="S", help="N_up - N_down (default: the ground state's)")
    add("--unit", metavar="U", help="angstrom (default) or bohr, where the input does not say")
    add("--ecp", metavar="NAME|none", help="a pseudopotential (default: ccecp beyond neon)")
    add("--observables", metavar="A,B", help="such as dipole,forces, or all")
    add("--workdir", metavar="DIR", help="default: under runs/, named after the molecule")
    add("--config", metavar="FILE[:ARG]", help="settings to use in place of the chosen ones")
    add("--dry_run", action="store_true", help="print what it would run as JSON, and stop")
    distributed.add_arguments(parser)
    parser.epilog = "--config.KEY=VALUE sets any key, as in --config.seed=1."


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
