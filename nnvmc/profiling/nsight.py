"""Hardware counters for the hot kernels, from NVIDIA's Nsight Compute."""

import csv
import math
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from nnvmc.errors import InputError, warn
from nnvmc.harness import isolation
from nnvmc.profiling.record import Counter, KernelRow
from nnvmc.profiling.worker import run_one_step

# In per cent. The first two are shares of the peak rate over the kernel's whole time.
COUNTERS: dict[Counter, str] = {
    "sm_percent": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "tensor_core_percent": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "l2_hit_percent": "lts__t_sector_hit_rate.pct",
}
_DURATION = "gpu__time_duration.sum"
_LAUNCHES_OF_A_GRID = 4  # the first is often that of a narrower layer, or of another kernel
_TOLERATED_GAP = 0.25
_COLD_CACHE_NS = 5000  # ncu empties the caches before each kernel
_USUAL_PLACES = "usr/local/cuda/bin/ncu", "opt/nvidia/nsight-compute/*/ncu"


def find_ncu() -> str:
    installed = [str(path) for place in _USUAL_PLACES for path in sorted(Path("/").glob(place))]
    if found := shutil.which("ncu") or next(reversed(installed), None):
        return found
    raise InputError("--ncu needs Nsight Compute. Put its ncu on the PATH, or drop the option.")


def add_counters(
    ncu: str,
    kernels: list[KernelRow],
    step: Mapping[str, object],
    environment: dict[str, str],
    folder: Path,
) -> None:
    """Add `COUNTERS` to `kernels`, from `run_one_step(**step)`. A failure is only a warning."""
    kernels = [kernel for kernel in kernels if kernel["longest"]["grid"]]
    if not kernels:
        warn("Nsight Compute was not run, because the step has no CUDA kernels.")
        return
    names = "|".join(sorted({_identifier(x["longest"]["device_kernel"]) for x in kernels}))
    metrics = ",".join([_DURATION, *COUNTERS.values()])
    log = folder / "ncu.csv"
    launcher = [
        *(ncu, "--csv", f"--log-file={log}", f"--metrics={metrics}", "--print-units=base"),
        *("--clock-control=none", "--kernel-name-base=demangled"),
        f"--kernel-name=regex:\\b({names})\\b",
        *("--filter-mode=per-launch-config", f"--launch-count={_LAUNCHES_OF_A_GRID}"),
    ]
    # ncu saves and restores all allocated memory around each pass over a kernel.
    environment = environment | isolation.SHARING_THE_DEVICE | {"LC_NUMERIC": "C"}
    problems = []
    try:
        isolation.call(run_one_step, step, environment, launcher=launcher)
    except isolation.WorkerError as error:
        problems.append(str(error))
    text = log.read_text(errors="replace") if log.exists() else ""
    match_counters(kernels, text)
    if missing := sum("sm_percent" not in kernel for kernel in kernels):
        causes = re.findall(r"==ERROR== (.*)", text)[:1] or problems
        warn(" ".join([f"Nsight Compute gave no counters for {missing} kernels.", *causes]))


def match_counters(kernels: list[KernelRow], report: str) -> None:
    """Give each kernel the counters of its own launch, or of an equal one, in ncu's CSV report."""
    launches: dict[str, dict[str, str]] = {}
    for row in csv.DictReader((x for x in report.splitlines() if x.startswith('"')), restval=""):
        launches.setdefault(row["ID"], row)[row["Metric Name"]] = row["Metric Value"]
    for kernel in kernels:
        traced = kernel["longest"]
        name = re.compile(rf"\b{_identifier(traced['device_kernel'])}\b")
        # Launches that agree in name and grid, and also in time, do the same work.
        gaps = {
            number: abs(_number(launch.get(_DURATION, "")) - traced["ns"])
            for number, launch in launches.items()
            if name.search(launch["Kernel Name"])
            and re.findall(r"\d+", launch["Grid Size"]) == traced["grid"].split(",")
        }
        if min(gaps.values(), default=math.inf) <= _TOLERATED_GAP * traced["ns"] + _COLD_CACHE_NS:
            own = launches[min(gaps, key=gaps.__getitem__)]
            for key, metric in COUNTERS.items():
                if math.isfinite(value := _number(own.get(metric, ""))):
                    kernel[key] = value


def _number(text: str) -> float:
    return float(text.replace(",", "")) if re.fullmatch(r"[\d,.]+", text) else math.inf


def _identifier(device_kernel: str) -> str:
    """The most telling word of a C++ name, which tools demangle in different ways."""
    return max(re.findall(r"\w+", device_kernel), key=len)
