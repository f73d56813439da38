"""What `profile.json` holds."""

from typing import Literal, NotRequired, TypedDict

from nnvmc.config.schema import Config

Counter = Literal["sm_percent", "tensor_core_percent", "l2_hit_percent"]
Flow = TypedDict("Flow", {"from": str, "to": list[str], "bytes": int})


class Totals(TypedDict):
    ms: float
    launches: int
    flops: float
    bytes: int
    intensity: float  # operations per byte
    parts: NotRequired[dict[str, "Totals"]]  # of a phase


class Sample(TypedDict):
    """One launch, described so that another tool can find it."""

    device_kernel: str
    grid: str
    ns: float


class KernelRow(Totals):
    """A `Kernel`, which has more fields than a report reads, with any counters."""

    name: str
    turns: list[int]
    longest: Sample
    source: str
    family: str
    work: str
    stage: str
    vector_flops: NotRequired[float]
    counted: bool
    sm_percent: NotRequired[float]
    tensor_core_percent: NotRequired[float]
    l2_hit_percent: NotRequired[float]


class Summary(TypedDict):
    total: Totals
    stages: dict[str, Totals]
    phases: dict[str, Totals]
    families: dict[str, Totals]
    kernels: list[KernelRow]


class Measured(TypedDict):
    molecule: str
    electrons: int
    fused: bool
    laplacian: str
    precision: str
    device: str
    step_ms: float
    compile_s: float
    memory: dict[str, int]
    ceilings: dict[str, float]
    versions: dict[str, str]


class Projection(TypedDict, total=False):
    step_ms: float
    speedup: float
    share_moved: float
    stages_on_pim: list[str]
    transferred_bytes: int


class WhatIf(TypedDict):
    assumptions: dict[str, float]
    predicted_ms: float
    prediction_error: float
    projections: dict[str, Projection]


class Report(Measured, Summary):
    config: Config
    flows: list[Flow]
    what_if: NotRequired[WhatIf]  # a survey projects its cells anew
    warnings: NotRequired[list[str]]
