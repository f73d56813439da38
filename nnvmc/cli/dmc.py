"""Fixed-node diffusion Monte Carlo on a stored run. The same command again resumes."""

import argparse
import functools
import json

from nnvmc.cli import distributed
from nnvmc.cli.arguments import add_stored_run, read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_stored_run(parser)
    add("--time_steps", type=_numbers, metavar="A,B", help="in 1/Ha (default: three that suit)")
    add("--steps", type=int, metavar="N", help="at the smallest (default: until 0.4 mHa)")
    add("--minutes", type=float, metavar="M", help="stop after this time")
    add("--state", type=int, default=0, metavar="K", help="of an excited run, from 0")
    add("--system", metavar="N", help="of a joint run, by number or name")
    add("--config", metavar="FILE[:ARG]", help="a file that sets dmc.*")
    add("--dry_run", action="store_true", help="print what it would run as JSON, and stop")
    distributed.add_arguments(parser)


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.strip("[]() ").split(",")))


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    from nnvmc.diffusion.job import open_job
    from nnvmc.diffusion.run import dmc, dry_run

    a = arguments
    keys = {f"dmc.{x}": getattr(a, x) for x in ("time_steps", "steps", "walkers", "minutes")}
    with distributed.joined(a):
        given = keys | {"workdir": a.workdir}, read_config(a.config, overrides)
        job = functools.partial(open_job, *given, a.allow_import, a.system, a.state)
        if a.dry_run:
            print(json.dumps(dry_run(job)))
        else:
            dmc(job)
