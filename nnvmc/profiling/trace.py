"""The kernel launches of one step, from JAX's profiler."""

import bisect
import collections
import re
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
from jax.profiler import ProfileEvent, ProfilePlane

_MARK = "nnvmc step"
# Device and host clocks differ a little, so a pause keeps neighbouring steps apart.
_PAUSE_S = 0.004


class Launch(NamedTuple):
    module: str  # empty for work outside any program, such as a transfer
    instruction: str
    kernel: str
    grid: str  # its thread blocks on a GPU, as in "132,1,1"
    start: float  # ns
    end: float


def record(step: Callable[[], object], n_steps: int, folder: Path) -> tuple[Path, Path]:
    """Trace `n_steps` awaited steps. Returns the raw trace, and the one for Perfetto."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    options.enable_hlo_proto = False
    with jax.profiler.trace(folder, profiler_options=options):
        for _ in range(n_steps):
            time.sleep(_PAUSE_S)
            with jax.profiler.TraceAnnotation(_MARK):
                step()
    return next(folder.rglob("*.xplane.pb")), next(folder.rglob("*.trace.json.gz"))


def typical_step(raw_trace: Path) -> list[Launch]:
    """The first device's launches, in order, in the traced step of median length."""
    planes = list(jax.profiler.ProfileData.from_file(str(raw_trace)).planes)
    host = [e for plane in planes if plane.name == "/host:CPU" for e in _events(plane)]
    gpus = sorted((p for p in planes if p.name.startswith("/device:GPU:")), key=lambda p: p.name)
    starts = sorted(e.start_ns - 0.5e9 * _PAUSE_S for e in host if e.name == _MARK)
    steps = collections.defaultdict(list)
    for launch in _gpu_launches(gpus[0]) if gpus else _cpu_launches(host):
        steps[bisect.bisect(starts, launch.start)].append(launch)
    steps.pop(0, None)
    by_length = {max(x.end for x in s) - min(x.start for x in s): s for s in steps.values()}
    if not by_length:
        return []
    return sorted(by_length[statistics.median_low(by_length)], key=lambda launch: launch.start)


def _events(plane: ProfilePlane, line_prefix: str = "") -> Iterator[ProfileEvent]:
    return (e for line in plane.lines if line.name.startswith(line_prefix) for e in line.events)


def _gpu_launches(plane: ProfilePlane) -> Iterator[Launch]:
    for event in _events(plane, "Stream"):
        stats = dict(event.stats)
        grid = re.search(r"grid:([\d,]+)", stats.get("kernel_details", ""))
        names = stats.get("hlo_module", ""), stats.get("hlo_op", ""), event.name
        yield Launch(*names, grid[1] if grid else "", event.start_ns, event.end_ns)


def _cpu_launches(events: list[ProfileEvent]) -> Iterator[Launch]:
    """A kernel that is shared out among threads lasts until its linked "end:" event."""
    ends = {dict(e.stats).get("_c"): e.end_ns for e in events if e.name.startswith("end: ")}
    for event in events:
        stats = dict(event.stats)
        if "hlo_op" in stats and not stats.get("device_ordinal"):
            end = max(event.end_ns, ends.get(stats.get("_p", ""), 0))
            yield Launch(stats["hlo_module"], stats["hlo_op"], event.name, "", event.start_ns, end)
