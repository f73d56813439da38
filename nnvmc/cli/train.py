"""Pre-train, train and evaluate a wave function. The same command again resumes."""

import argparse
import json

from nnvmc.train import dry_run, train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="FILE[:ARG]",
        help="a Python file with get_config(), such as experiments/lih_ferminet.py",
    )
    parser.add_argument(
        "--dry_run",
        action="store_true",
        help="check the config, print the molecule and the model's size as JSON, and stop",
    )
    parser.epilog = "--config.KEY=VALUE overrides any key, as in --config.system.molecule=H2."


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    from nnvmc.config import load_config
    from nnvmc.config.overrides import apply_overrides
    from nnvmc.report.messages import reporting

    with reporting():
        config = load_config(arguments.config)
        apply_overrides(config, overrides)
    if arguments.dry_run:
        print(json.dumps(dry_run(config)))
    else:
        train(config)
