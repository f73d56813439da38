"""The figures of each cell, as `survey.csv` holds them."""

from collections.abc import Callable, Iterable
from typing import Any

from nnvmc.profiling.costs import Family
from nnvmc.profiling.nsight import COUNTERS
from nnvmc.profiling.projection import what_if
from nnvmc.profiling.record import KernelRow
from nnvmc.survey.grid import ANSATZE, PATHS, Cell
from nnvmc.survey.records import Record

Row = dict[str, Any]  # the stages, counters and projections name their own columns


def rows_of(records: Iterable[Record], assumptions: dict[str, float]) -> list[Row]:
    def place(row: Row) -> tuple:
        rank = [*ANSATZE, row["ansatz"]].index(row["ansatz"]), row["ansatz"]
        return *rank, row["electrons"], row["molecule"], list(PATHS).index(row["path"])

    return sorted((row_of(record, assumptions) for record in records), key=place)


def row_of(record: Record, assumptions: dict[str, float]) -> Row:
    """Shares are of the kernels' time, and counters are means over the hot kernels' time."""
    profile, measured = record["profile"], record["efficiency"] or {}
    kernels, ceilings = profile["kernels"], profile["ceilings"]
    sampling = [kernel for kernel in kernels if kernel["stage"] == "sampling"]
    ridge, projected = (
        ceilings["flops_per_s"] / ceilings["bytes_per_s"],
        what_if(profile, **assumptions),
    )
    return {
        **Cell(*record["cell"])._asdict(),
        "electrons": int(profile["electrons"]),
        "step_ms": float(profile["step_ms"]),
        "peak_bytes": int(profile["memory"]["peak_bytes"]),
        "compile_s": profile["compile_s"],
        "launches": profile["total"]["launches"],
        **{f"{stage}_ms": totals["ms"] for stage, totals in profile["stages"].items()},
        "below_ridge_share": _mean(kernels, lambda k: k["flops"] <= ridge * k["bytes"]),
        "elementwise_share": _mean(kernels, lambda k: k["work"] == Family.ELEMENTWISE),
        "attention_share": _mean(kernels, lambda k: k["family"] == Family.ATTENTION),
        "sampling_gemm_share": _mean(sampling, lambda k: Family.GEMM in (k["work"], k["family"])),
        **{key: _mean(kernels, lambda k, key=key: k.get(key)) for key in COUNTERS},
        **{key: measured.get(key) for key in ("energy", "error", "variance", "seconds")},
        "measure_ms": measured.get("step_ms"),
        "predicted_ms": projected["predicted_ms"],
        **{f"{name}_speedup": x["speedup"] for name, x in projected["projections"].items()},
        "device": profile["device"],
        "warnings": " ".join(profile["warnings"]),
    }


def _mean(kernels: list[KernelRow], figure: Callable[..., float | None]) -> float | None:
    """Weighted by time, over the kernels that have the figure."""
    known = [(kernel["ms"], x) for kernel in kernels if (x := figure(kernel)) is not None]
    total = sum(ms for ms, _ in known)
    return sum(ms * x for ms, x in known) / total if total else None


def distinct(rows: Iterable[Row], key: str) -> list[str]:
    """A column's values, in the order of the report."""
    orders = {
        "molecule": lambda row: row["electrons"],
        "path": lambda row: list(PATHS).index(row["path"]),
    }
    return list(dict.fromkeys(row[key] for row in sorted(rows, key=orders.get(key, lambda _: 0))))
