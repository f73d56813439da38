"""Ctrl-C and SIGTERM, held back until the work is saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from nnvmc.runtime import cluster


@contextlib.contextmanager
def deferred_signals() -> Iterator[Callable[[], bool]]:
    """Hold back both signals until the block ends; yields "has one come, to any process?".

    A second Ctrl-C acts at once. A second SIGTERM does not, because launchers repeat it.
    """
    received = 0
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    before = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def note(number: int, frame: object) -> None:
        nonlocal received
        received = max(received, number)
        if number == signal.SIGINT:
            signal.signal(number, before[signal.SIGINT])

    def has_come() -> bool:
        return cluster.largest(received) > 0

    for number, handler in before.items():
        if handler != signal.SIG_IGN:
            signal.signal(number, note)
    try:
        yield has_come
        # Here the other processes also wait for the leader's last write.
        agreed = cluster.largest(received)
        if agreed == signal.SIGTERM and before.get(signal.SIGTERM) == signal.SIG_DFL:
            cluster.leave()  # or the first to end would look like a crash to the others
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if number_to_raise := agreed or received:
        signal.raise_signal(number_to_raise)
        raise KeyboardInterrupt  # someone else's handler returned, but the block was cut short
