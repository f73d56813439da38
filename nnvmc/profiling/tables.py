"""A profile in words and tables, which the terminal and the page share."""

from nnvmc.profiling.nsight import COUNTERS
from nnvmc.profiling.record import KernelRow, Report, Totals
from nnvmc.report.table import Table
from nnvmc.report.units import format_bytes, with_prefix
from nnvmc.runtime.labels import LOCAL_ENERGY_STAGES

HOT = 10
PROJECTIONS = {
    "pim": "PIM by kernel",
    "gpu_and_pim": "PIM by stage",
    "reconfigurable": "reconfigurable",
    "free_attention": "free attention",
}

_COLUMNS = ["ms", "of step", "launches", "operations", "bytes", "op/byte", "of roof"]


def as_text(report: Report) -> str:
    tables = stages(report), families(report), hot_spots(report, HOT, brief=True)
    parts = [f"{title(report)}\n{headline(report)}", *(table.as_text() for table in tables)]
    parts.append(f"{ceilings(report)}\n{memory(report)}")
    return "\n\n".join([*parts, f"{projections(report).as_text()}\n{prediction(report)}"])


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


def prediction(report: Report) -> str:
    ms, error = report["what_if"]["predicted_ms"], report["what_if"]["prediction_error"]
    return (
        f"From this device's ceilings alone, the model predicts {ms:.1f} ms, which is "
        f"{abs(error):.0%} {'above' if error > 0 else 'below'} the measured step."
    )


def projections(report: Report) -> Table:
    found = report["what_if"]["projections"]
    moved, sent = found["gpu_and_pim"]["stages_on_pim"], found["gpu_and_pim"]["transferred_bytes"]
    placed = f"moves {', '.join(x[0] if '_' in x else label(x) for x in moved)}"
    notes = {
        "pim": f"moves {found['pim']['share_moved']:.0%} of the time",
        "gpu_and_pim": f"{placed}; sends {format_bytes(sent)}" if moved else "no stage gains",
    }
    rows = [
        [PROJECTIONS[name], notes.get(name, ""), f"{x['step_ms']:.1f}", f"{x['speedup']:.2f}x"]
        for name, x in found.items()
    ]
    return Table(["what if (a projection)", "", "ms", "gain"], rows, 2)


def assumptions_in_words(assumptions: dict[str, float]) -> str:
    return (
        "Processing in memory (PIM) has {pim_bandwidth:g} times this device's bandwidth, and "
        "{pim_compute:g} times its arithmetic outside products. By kernel, it takes those below "
        "{pim_intensity:g} op/byte that gain, with no transfers. By stage, it takes the whole "
        "stages that gain most, over a link with {link_bandwidth:g} times the bandwidth. The "
        "reconfigurable accelerator can trade arithmetic for bandwidth, or the reverse, by a "
        "factor of {mode_gain:g}, and a switch takes {switch_us:g} µs. Free attention takes no "
        "time, which bounds any faster one. The overlap of arithmetic and memory is {overlap:g}. "
        "The config's what_if keys set these."
    ).format_map(assumptions)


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

    def row(kernel: KernelRow) -> list[str]:
        figures, words = _figures(report, kernel), kernel | {"stage": label(kernel["stage"])}
        percents = [f"{kernel[key]:.0f}%" if key in kernel else "" for key in counters.values()]
        return [
            *(str(words.get(key)) for key in texts.values()),
            *(figures[i] for i in wanted),
            *percents,
        ]

    heading = [*texts, *(_COLUMNS[i] for i in wanted), *counters]
    return Table(heading, [row(kernel) for kernel in kernels], len(texts))


def _figures(report: Report, totals: Totals) -> list[str]:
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
