"""The flag that spreads a command over several processes."""

import argparse
import contextlib
import os
import re
import threading
from collections.abc import Iterator

from nnvmc.cli.failure import exit_status, report
from nnvmc.errors import RunError

_SECONDS_FOR_ALL_TO_FAIL = 10.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--distributed",
        nargs="?",
        const=(None, None, None),
        type=_place,
        metavar="HOST:PORT,N,RANK",
        help="be one of N processes; srun and mpirun need no value",
    )


def _place(text: str) -> tuple[str, int, int]:
    found = re.fullmatch(r"([^\s,]+:([0-9]{1,5})),([0-9]{1,6}),([0-9]{1,6})", text)
    if not found or not 0 < int(found[2]) < 2**16 or int(found[4]) >= int(found[3]):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not process 0's address, the number of processes and a rank below that "
            "number, as in node1:7531,2,0"
        )
    return found[1], int(found[3]), int(found[4])


@contextlib.contextmanager
def joined(arguments: argparse.Namespace) -> Iterator[None]:
    """Be a member of the cluster, if the flag asks for that."""
    if arguments.distributed is None:
        yield
        return
    from nnvmc.runtime import cluster

    cluster.join(*arguments.distributed)
    try:
        yield
    except BaseException as error:
        cause = _explained(error)
        _leave_after(cause)
        raise SystemExit(exit_status(cause)) from None
    cluster.leave()


def _explained(error: BaseException) -> BaseException:
    if found := re.search(r"(Gloo|NCCL) .*", str(error)):
        return RunError(
            f"The connection to another process failed ({found[0][:200]}). See that process's "
            "log; the same command resumes from the last checkpoint."
        )
    return error


def _leave_after(error: BaseException) -> None:
    """Report an error of all processes once, and do not let an error of one hang the others."""
    from nnvmc.runtime import cluster

    if cluster.is_leader():
        report(error)

    def give_up() -> None:
        if not cluster.is_leader():
            report(error)
        os._exit(exit_status(error))  # JAX's exit handler would wait minutes for the others

    timer = threading.Timer(_SECONDS_FOR_ALL_TO_FAIL, give_up)
    timer.start()
    try:
        cluster.leave()
    except RuntimeError:
        give_up()
    timer.cancel()
