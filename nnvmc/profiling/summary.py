"""The kernel table added up by stage, by phase and by family."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from nnvmc.profiling.costs import Family
from nnvmc.profiling.kernels import Kernel
from nnvmc.stages import Part, Phase

# The stages share no kernel. The five with letters make up the local energy.
LOCAL_ENERGY_STAGES = {
    Part.FEATURES: "A_features",
    Part.INTERACTION: "B_interaction",
    Part.ORBITALS: "C_orbitals",
    Part.DETERMINANTS: "D_determinants",
    Part.OTHER: "E_laplacian",
}
STAGES = ["sampling", *LOCAL_ENERGY_STAGES.values(), "gradient", "optimizer"]


def summarise(kernels: Sequence[Kernel]) -> dict[str, Any]:
    def phase_totals(phase: Phase) -> dict[str, Any]:
        own = [k for k in kernels if k.phase == phase]
        parts = {part: _totals(k for k in own if k.part == part) for part in Part}
        return _totals(own) | {"parts": parts}

    families = {family: _totals(k for k in kernels if k.family == family) for family in Family}
    return {
        "total": _totals(kernels),
        "stages": {stage: _totals(k for k in kernels if _stage(k) == stage) for stage in STAGES},
        "phases": {phase: phase_totals(phase) for phase in Phase},
        "families": dict(sorted(families.items(), key=lambda item: -item[1]["ms"])),
        "kernels": [dataclasses.asdict(k) | _totals([k]) | {"stage": _stage(k)} for k in kernels],
    }


def _stage(kernel: Kernel) -> str:
    return LOCAL_ENERGY_STAGES[kernel.part] if kernel.phase == Phase.LOCAL_ENERGY else kernel.phase


def _totals(kernels: Iterable[Kernel]) -> dict[str, Any]:
    kernels = list(kernels)
    names = "ms", "launches", "flops", "bytes"
    totals = {name: sum(getattr(kernel, name) for kernel in kernels) for name in names}
    return totals | {"intensity": totals["flops"] / totals["bytes"] if totals["bytes"] else 0.0}
