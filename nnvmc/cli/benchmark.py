"""Time the standard training step, each row in a fresh process with a cold compile cache."""

import argparse
from pathlib import Path

from nnvmc.cli.arguments import at_least
from nnvmc.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows to FILE")
    parser.add_argument(
        "--rows",
        metavar="MODEL:MOLECULE,...",
        help="models are ferminet, psiformer and small (default on a GPU: the first two on LiH, "
        "CH4, C2H6 and C4H4; on a CPU: small:LiH)",
    )
    parser.add_argument("--steps", type=at_least(1), default=20, metavar="N", help="timed steps")
    parser.add_argument(
        "--peers",
        action="store_true",
        help="also time folx with kfac-jax on the same model, and print the ratio",
    )
    parser.add_argument(
        "--exchange",
        type=at_least(2),
        metavar="N",
        help="time nothing, but count the bytes that N simulated devices exchange",
    )
    parser.epilog = "--config.KEY=VALUE changes every row, as in --config.laplacian.name=jvp."


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    from nnvmc.benchmark.table import run_benchmark, run_exchange

    if arguments.exchange:
        if arguments.peers:
            raise InputError("--exchange times nothing, so it cannot time the peers. Drop one.")
        run_exchange(arguments.rows, overrides, arguments.exchange, arguments.json)
    else:
        run_benchmark(arguments.rows, overrides, arguments.steps, arguments.peers, arguments.json)
