"""Profile a grid of ansätze, molecules and Laplacians. The same command resumes."""

import argparse
import functools

from nnvmc.cli.arguments import add_config, at_least, read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add = parser.add_argument
    add_list = functools.partial(add, type=_names, metavar="A,B")
    add_list("--ansatze", help="default: paulinet,ferminet,psiformer,orbformer")
    add_list("--molecules", help="default: LiH,CH4,C2H6,C4H4")
    add_list("--paths", help="default: jvp,hutchinson,forward,fused")
    add_list("--merge", help="measure nothing, but add these directories")
    add("--detail", metavar="NAME", help="the molecule for error bars and --ncu (CH4)")
    add("--ncu", action="store_true", help="add Nsight Compute's counters")
    add("--seconds", type=float, metavar="S", help="for each error bar (5)")
    add("--steps", type=at_least(1), metavar="N", help="timed steps (10)")
    add("--jobs", type=at_least(1), metavar="N", help="cells that compile at once (1)")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    from nnvmc.survey import survey

    given = {key: x for key, x in vars(arguments).items() if x is not None and key != "command"}
    survey(read_config(given.pop("config"), overrides), **given)
