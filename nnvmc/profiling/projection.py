"""What other hardware might make of a measured step. These are projections, not measurements.

A kernel's modelled time is launches * t0 + c + m - overlap * min(c, m), where c is its operations
and m its bytes, each over the machine's ceiling. On any other machine, a kernel keeps its measured
ratio to that model.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from nnvmc.config.options import instantiate
from nnvmc.config.schema import WhatIfSettings
from nnvmc.profiling.costs import Family
from nnvmc.profiling.record import KernelRow, Projection, Report, WhatIf
from nnvmc.runtime.labels import STAGES

_RATES = "flops_per_s", "vector_flops_per_s", "bytes_per_s"
_MADE_OF_PRODUCTS = Family.GEMM, Family.ATTENTION, Family.CONVOLUTION
_TILED = Family.GEMM, Family.LINEAR_ALGEBRA, Family.CUSTOM  # even one tile takes a while


def _modelled_ms(kernel: KernelRow, ceilings: dict[str, float], overlap: float) -> float:
    is_ours = kernel["work"] == Family.CUSTOM and kernel["family"] in _MADE_OF_PRODUCTS
    multiplies = is_ours or kernel["work"] == Family.GEMM
    compute = kernel["flops"] / ceilings["flops_per_s" if multiplies else "vector_flops_per_s"]
    compute += kernel.get("vector_flops", 0) / ceilings["vector_flops_per_s"]
    memory = kernel["bytes"] / ceilings["bytes_per_s"]
    busy = compute + memory - overlap * min(compute, memory)
    launch_s = ceilings["product_launch_s" if kernel["work"] in _TILED else "launch_s"]
    return 1e3 * (kernel["launches"] * launch_s + busy)


def what_if(report: Report, **assumptions: float) -> WhatIf:
    """The `what_if` of a profile, under other values of that config section's keys."""
    own = report["config"].get("what_if", {})
    assumed = instantiate(WhatIfSettings, own | assumptions, "what_if.")
    kernels, device = report["kernels"], report["ceilings"]
    product, vector, bandwidth = (device[key] for key in _RATES)
    measured = np.array([kernel["ms"] for kernel in kernels])

    def modelled(ceilings: dict[str, float]) -> np.ndarray:
        return np.array([_modelled_ms(kernel, ceilings, assumed.overlap) for kernel in kernels])

    def times_on(*rates: float) -> np.ndarray:
        return (
            measured * modelled(device | dict(zip(_RATES, rates, strict=True))) / modelled(device)
        )

    def outcome(ms: float) -> Projection:
        share = float(ms / measured.sum())
        return {"step_ms": share * report["step_ms"], "speedup": 1 / share if share else np.inf}

    rate = assumed.pim_compute * vector
    on_pim = times_on(rate, rate, assumed.pim_bandwidth * bandwidth)
    is_light = np.array([k["flops"] < assumed.pim_intensity * k["bytes"] for k in kernels])
    is_light &= on_pim < measured
    link = assumed.link_bandwidth * bandwidth
    placed_ms, placement = _best_placement(report, measured, on_pim, link)
    gains = (assumed.mode_gain**power for power in (-1, 0, 1))  # arithmetic, traded for bandwidth
    modes = [times_on(gain * product, gain * vector, bandwidth / gain) for gain in gains]
    is_attention = np.array([kernel["family"] == Family.ATTENTION for kernel in kernels])
    predicted = float(modelled(device).sum())
    return {
        "assumptions": dataclasses.asdict(assumed),
        "predicted_ms": predicted,
        "prediction_error": predicted / report["step_ms"] - 1,
        "projections": {
            "pim": outcome(np.where(is_light, on_pim, measured).sum())
            | {"share_moved": float(measured[is_light].sum() / measured.sum())},
            "gpu_and_pim": outcome(placed_ms) | placement,
            "reconfigurable": outcome(_best_schedule(kernels, modes, assumed.switch_us / 1e3)),
            "free_attention": outcome(measured[~is_attention].sum()),
        },
    }


def _best_placement(
    report: Report, on_gpu: np.ndarray, on_pim: np.ndarray, link_bytes_per_s: float
) -> tuple[float, Projection]:
    """Of all ways to put whole stages on either side. Nothing overlaps."""
    stages = np.array([kernel["stage"] for kernel in report["kernels"]])
    extra = {stage: (on_pim - on_gpu)[stages == stage].sum() for stage in STAGES}

    def crossing(moved: tuple[str, ...]) -> int:
        sides = (({x in moved for x in (f["from"], *f["to"])}, f) for f in report["flows"])
        return sum(flow["bytes"] for touched, flow in sides if len(touched) == 2)

    def ms(moved: tuple[str, ...]) -> float:
        transfers = 1e3 * crossing(moved) / link_bytes_per_s
        return on_gpu.sum() + sum(extra[stage] for stage in moved) + transfers

    choices = (itertools.combinations(STAGES, n) for n in range(len(STAGES) + 1))
    best = min(itertools.chain(*choices), key=ms)
    return ms(best), {"stages_on_pim": list(best), "transferred_bytes": crossing(best)}


def _best_schedule(
    kernels: Sequence[KernelRow], modes: Sequence[np.ndarray], switch_ms: float
) -> float:
    """The least time with a mode for each launch, in order. A step ends in the mode it began in."""
    by_launch = np.transpose(modes) / [[len(kernel["turns"])] for kernel in kernels]
    order = sorted((turn, i) for i, kernel in enumerate(kernels) for turn in kernel["turns"])

    def switched(times: np.ndarray) -> np.ndarray:
        return np.minimum(times, times.min(1, keepdims=True) + switch_ms)

    times = np.where(np.eye(len(modes), dtype=bool), 0, np.inf)  # (first mode, present mode)
    for _, i in order:
        times = switched(times) + by_launch[i]
    return float(np.diag(switched(times)).min())
