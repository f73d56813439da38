"""Solve an active space with a tensor network. The same command again resumes."""

import argparse

from nnvmc.cli.arguments import add_config, read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    from nnvmc.tensornet import contract

    contract(read_config(arguments.config, overrides))
