"""Molecular dynamics on a fitted potential. The same command again resumes."""

import argparse
import json

from nnvmc.cli.arguments import add_molecule, add_run, read_config

_FLAGS = "steps", "replicas", "temperature", "ensemble", "precision", "unit", "workdir"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_molecule(parser)
    add("--potential", metavar="DIR", help="the work directory of a fit, or its potential.npz")
    add("--steps", type=int, metavar="N", help="of 0.25 fs (default: 10000)")
    add("--replicas", type=int, metavar="N", help="independent trajectories (default: 8)")
    add("--temperature", type=float, metavar="K", help="default: 300")
    add("--ensemble", metavar="nve|nvt", help="default: nvt")
    add("--precision", metavar="P", help="of the forces (default: float32)")
    add_run(parser)


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    from nnvmc.dynamics.run import dry_run, md

    given = {name: getattr(arguments, name) for name in ("molecule", "potential", *_FLAGS)}
    given["config"] = read_config(arguments.config, overrides)
    if arguments.dry_run:
        print(json.dumps(dry_run(**given)))
    else:
        md(**given)
