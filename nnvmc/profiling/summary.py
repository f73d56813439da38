"""The kernel table added up by stage, by phase and by family."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from nnvmc.profiling.costs import Family
from nnvmc.profiling.kernels import Kernel
from nnvmc.runtime.labels import STAGES, Part, Phase


def summarise(kernels: Sequence[Kernel]) -> dict[str, Any]:
    def phase_totals(phase: Phase) -> dict[str, Any]:
        own = [k for k in kernels if k.phase == phase]
        parts = {part: _totals(k for k in own if k.part == part) for part in Part}
        return _totals(own) | {"parts": parts}

    families = {family: _totals(k for k in kernels if k.family == family) for family in Family}
    return {
        "total": _totals(kernels),
        "stages": {stage: _totals(k for k in kernels if k.stage == stage) for stage in STAGES},
        "phases": {phase: phase_totals(phase) for phase in Phase},
        "families": dict(sorted(families.items(), key=lambda item: -item[1]["ms"])),
        "kernels": [dataclasses.asdict(k) | _totals([k]) | {"stage": k.stage} for k in kernels],
    }


def _totals(kernels: Iterable[Kernel]) -> dict[str, Any]:
    kernels = list(kernels)
    names = "ms", "launches", "flops", "bytes"
    totals = {name: sum(getattr(kernel, name) for kernel in kernels) for name in names}
    return totals | {"intensity": totals["flops"] / totals["bytes"] if totals["bytes"] else 0.0}
