"""`python saboteur.py MOMENT FAULT,... ARGUMENTS`: the nnvmc command, with a fault on cue.

A moment is `STAGE:STEP`, or `writing:NAME` for the middle of writing that file. A fault is a
signal's name, or `FULL_DISK`. The cue makes a test repeatable; the faults are the kernel's own.
"""

import contextlib
import os
import resource
import signal
import sys

import sharing

from nnvmc.cli import main
from nnvmc.report.progress import Progress
from nnvmc.storage import files

moment, faults, *arguments = sys.argv[1:]
stage, _, cue = moment.partition(":")
pending = faults.split(",")


def strike():
    while pending:
        fault = pending.pop(0)
        if fault == "FULL_DISK":
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        else:
            os.kill(os.getpid(), getattr(signal, fault))


@contextlib.contextmanager
def atomic_write(path, original=files.atomic_write):
    with original(path) as file:
        yield file
        if (stage, cue) == ("writing", path.name):
            file.truncate(file.tell() // 2)
            strike()


def update(progress, done, is_last, original=Progress.update):
    if progress._stage == stage and done >= int(cue):
        strike()
    original(progress, done, is_last)


Progress.update = update
for name, module in list(sys.modules.items()):  # some have imported it by name already
    if name.startswith("nnvmc.") and hasattr(module, "atomic_write"):
        module.atomic_write = atomic_write
if os.environ.get("TEST_STEPS") == "shared":
    sharing.install()
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
sys.exit(main(arguments))
