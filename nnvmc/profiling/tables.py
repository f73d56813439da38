"""A profile in words and tables, which the terminal and the page share."""

from typing import Any

from nnvmc.profiling.nsight import COUNTERS
from nnvmc.profiling.summary import LOCAL_ENERGY_STAGES
from nnvmc.report.table import Table
from nnvmc.report.units import format_bytes, with_prefix

HOT = 10

Report = dict[str, Any]

_COLUMNS = ["ms", "of step", "launches", "operations", "bytes", "op/byte", "of roof"]


def as_text(report: Report) -> str:
    tables = stages(report), families(report), hot_spots(report, HOT, brief=True)
    parts = [f"{title(report)}\n{headline(report)}", *(table.as_text() for table in tables)]
    return "\n\n".join([*parts, f"{ceilings(report)}\n{memory(report)}"])


def title(report: Report) -> str:
    config = report["config"]
    return (
        f"{report['molecule']}: {config['ansatz']['name']}, {config['sampler']['walkers']} "
        f"walkers, {report['laplacian']}, {config['optimizer']['name']}, {report['precision']} "
        f"on {report['device']}"
    )


def headline(report: Report) -> str:
    return (
        f"A step takes {report['step_ms']:.1f} ms, after {report['compile_s']:.1f} s of compiling "
        f"under the preset {report['config']['xla']['preset']}."
    )


def ceilings(report: Report) -> str:
    flops, bandwidth = report["ceilings"]["flops_per_s"], report["ceilings"]["bytes_per_s"]
    return (
        f"Measured ceilings: {with_prefix(flops, 'FLOP/s')} and {with_prefix(bandwidth, 'B/s')}, "
        f"which meet at {flops / bandwidth:.1f} op/byte."
    )


def memory(report: Report) -> str:
    size = {name: format_bytes(count) for name, count in report["memory"].items()}
    return (
        f"Memory: peak {size['peak_bytes']} (estimate {size['estimate_bytes']}), temporary "
        f"{size['temporary_bytes']}, parameters {size['params_bytes']}, optimiser "
        f"{size['optimizer_bytes']}."
    )


def label(name: str) -> str:
    """A stage's or a phase's name as people read it."""
    spelt = {"E_laplacian": "E Laplacian, energy", "optimizer": "optimiser"}
    return spelt.get(name, name.replace("_", " "))


def stages(report: Report) -> Table:
    rows = []
    for phase, totals in report["phases"].items():
        rows.append([label(phase), *_figures(report, totals)])
        for stage in LOCAL_ENERGY_STAGES.values() if phase == "local_energy" else ():
            rows.append([f"  {label(stage)}", *_figures(report, report["stages"][stage])])
    rows.append(["all kernels", *_figures(report, report["total"])])
    return Table(["stage", *_COLUMNS], rows)


def phases(report: Report) -> Table:
    parts = [label(stage) for stage in LOCAL_ENERGY_STAGES.values()][:-1]
    rows = [
        [label(phase), *(f"{x['ms']:.2f}" for x in (*totals["parts"].values(), totals))]
        for phase, totals in report["phases"].items()
    ]
    return Table(["ms", *parts, "the rest", "all"], rows)


def families(report: Report) -> Table:
    present = {name: totals for name, totals in report["families"].items() if totals["launches"]}
    return Table(["family", *_COLUMNS], [[k, *_figures(report, x)] for k, x in present.items()])


def hot_spots(report: Report, count: int, brief: bool = False) -> Table:
    kernels = report["kernels"][:count]
    texts = {"hot spot": "source", "stage": "stage", "family": "family"}
    texts |= {} if brief else {"result": "shape"}
    wanted = [0, 2, 5, 6] if brief else [0, 1, 2, 5, 6]
    counters = dict(zip(("SM", "tensor", "L2 hit"), COUNTERS, strict=True))
    counters = {k: key for k, key in counters.items() if any(key in kernel for kernel in kernels)}

    def row(kernel: dict[str, Any]) -> list[str]:
        figures, words = _figures(report, kernel), kernel | {"stage": label(kernel["stage"])}
        percents = [f"{kernel[key]:.0f}%" if key in kernel else "" for key in counters.values()]
        return [*(words[key] for key in texts.values()), *(figures[i] for i in wanted), *percents]

    heading = [*texts, *(_COLUMNS[i] for i in wanted), *counters]
    return Table(heading, [row(kernel) for kernel in kernels], len(texts))


def _figures(report: Report, totals: dict[str, Any]) -> list[str]:
    """`_COLUMNS`. "Of roof" is the least time that the ceilings allow, over the time taken."""
    roof = report["ceilings"]
    least_s = max(totals["flops"] / roof["flops_per_s"], totals["bytes"] / roof["bytes_per_s"])
    return [
        f"{totals['ms']:.2f}",
        f"{totals['ms'] / report['step_ms']:.1%}",
        str(totals["launches"]),
        with_prefix(totals["flops"], "").strip(),
        format_bytes(totals["bytes"]),
        f"{totals['intensity']:.2f}",
        f"{1e3 * least_s / totals['ms']:.0%}" if totals["ms"] else "",
    ]
