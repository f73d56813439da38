"""Pre-train, train and evaluate a wave function. The same command again resumes."""

import argparse
import json

from nnvmc.cli import distributed
from nnvmc.cli.arguments import add_config, read_config
from nnvmc.train import dry_run, train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "--dry_run",
        action="store_true",
        help="check the config, print the molecule and the model's size as JSON, and stop",
    )
    distributed.add_arguments(parser)


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    with distributed.joined(arguments):
        config = read_config(arguments.config, overrides)
        if arguments.dry_run:
            print(json.dumps(dry_run(config)))
        else:
            train(config)
