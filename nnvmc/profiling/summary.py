"""The kernel table added up by stage, by phase and by family."""

from collections.abc import Iterable, Sequence
from typing import cast

from nnvmc.profiling.costs import Family
from nnvmc.profiling.kernels import Kernel
from nnvmc.profiling.record import KernelRow, Summary, Totals
from nnvmc.runtime.labels import STAGES, Part, Phase


def summarise(kernels: Sequence[Kernel]) -> Summary:
    def phase_totals(phase: Phase) -> Totals:
        own = [k for k in kernels if k.phase == phase]
        parts = {str(part): _totals(k for k in own if k.part == part) for part in Part}
        return _totals(own) | {"parts": parts}

    families = {str(family): _totals(k for k in kernels if k.family == family) for family in Family}
    return {
        "total": _totals(kernels),
        "stages": {stage: _totals(k for k in kernels if k.stage == stage) for stage in STAGES},
        "phases": {phase: phase_totals(phase) for phase in Phase},
        "families": dict(sorted(families.items(), key=lambda item: -item[1]["ms"])),
        "kernels": [
            cast(KernelRow, {**vars(k), **_totals([k]), "stage": k.stage}) for k in kernels
        ],
    }


def _totals(kernels: Iterable[Kernel]) -> Totals:
    kernels = list(kernels)
    names = "ms", "launches", "flops", "bytes"
    ms, launches, flops, size = (sum(getattr(k, name) for k in kernels) for name in names)
    intensity = flops / size if size else 0.0
    return Totals(ms=ms, launches=launches, flops=flops, bytes=size, intensity=intensity)
