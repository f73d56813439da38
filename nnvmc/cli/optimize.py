"""The nearest minimum of the energy, and its frequencies. The same command again resumes."""

import argparse
import json

from nnvmc.cli.arguments import add_electrons, add_molecule, add_run, read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_molecule(parser)
    add("--frequencies", action="store_true", help="also find the harmonic frequencies")
    add("--minutes", type=float, metavar="M", help="fit the work into about this time")
    add("--tolerance", type=float, metavar="HA", help="of the first training (default: 0.0016)")
    add_electrons(parser)
    add_run(parser)


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    from nnvmc.report.messages import reporting
    from nnvmc.structure.run import dry_run, opened, optimize
    from nnvmc.train.automatic import Request

    a, config = arguments, read_config(arguments.config, overrides)
    keys = {x: getattr(a, x) for x in ("tolerance", "charge", "spin", "unit", "ecp", "workdir")}
    if not a.dry_run:
        optimize(a.molecule, a.frequencies, a.minutes, config=config, **keys)
        return
    with reporting():
        request = Request(a.molecule, minutes=None, observables=None, **keys)
        print(json.dumps(dry_run(opened(request, config, a.frequencies, a.minutes))))
