"""What a sweep finds out about one combination."""

from typing import TypedDict


class Figures(TypedDict, total=False):
    """In the order of `sweep.csv`'s columns. A failure has only some of them."""

    status: str
    compile_s: float
    step_ms: float
    peak_bytes: int
    compile_peak_bytes: int
    compile_host_bytes: int
    estimate_bytes: int
    reserved_bytes: int | None
    energy: float
    energy_float64: float
    energy_error: float
    recommended: bool
    device: str
    xla_flags: str
    message: str
    timeout: float  # under which it was measured; only in `sweep.json`


COLUMNS = [name for name in Figures.__annotations__ if name != "timeout"]
