"""Progress through a stage: a bar in a terminal or notebook, plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Callable

from tqdm import tqdm

from nnvmc.runtime import cluster

_log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_REDRAWS = 0.5


class Progress:
    """Call `update` as often as you like; `describe` runs only when something is shown."""

    def __init__(self, stage: str, done: int, total: int, describe: Callable[[], str]) -> None:
        self._stage, self._first, self._total, self._describe = stage, done, total, describe
        self._done = self._shown = done
        self._started = self._last_shown = time.monotonic()
        self._bar = None
        is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        if is_watched and _log.isEnabledFor(logging.INFO) and cluster.is_leader():
            self._bar = tqdm(bar_format="{desc}", dynamic_ncols=True, file=sys.stderr, total=total)

    def update(self, done: int, total: int) -> None:
        """The `total` may change, in a stage that ends when it is good enough."""
        self._done, self._total = done, max(done, total)
        pause = _SECONDS_BETWEEN_LINES if self._bar is None else _SECONDS_BETWEEN_REDRAWS
        if time.monotonic() - self._last_shown >= pause:
            self._show()

    def close(self) -> None:
        if self._done > self._shown:
            self._show()
        if self._bar is not None:
            self._bar.close()

    def _show(self) -> None:
        self._shown, self._last_shown = self._done, time.monotonic()
        elapsed = self._last_shown - self._started
        per_step = elapsed / (self._done - self._first)
        if self._done < self._total:
            clock = f"{tqdm.format_interval(per_step * (self._total - self._done))} left"
        else:
            clock = f"took {tqdm.format_interval(elapsed)}"
        count = f"{self._done}/{self._total}"
        status = f"{self._describe()}  {float(f'{1e3 * per_step:.3g}'):g} ms/step  {clock}"
        if self._bar is None:
            _log.info("%-8s %s  %s", self._stage, count, status)
        else:
            self._bar.bar_format = f"{self._stage:<8} |{{bar}}| {count} {{desc}}"
            self._bar.n, self._bar.total = self._done, self._total
            self._bar.set_description_str(status)
