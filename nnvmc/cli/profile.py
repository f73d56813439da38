"""Show where a training step's time and memory go, by stage and by kernel."""

import argparse

from nnvmc.cli.arguments import add_config, at_least, read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--steps", type=at_least(1), default=20, metavar="N", help="timed steps")
    parser.add_argument(
        "--ncu",
        action="store_true",
        help="add SM use, tensor-core use and L2 hit rate of the hot kernels, from Nsight Compute",
    )


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    from nnvmc.profiling import profile

    profile(read_config(arguments.config, overrides), arguments.steps, arguments.ncu)
