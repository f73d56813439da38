"""`profile.html`."""

from nnvmc.profiling import plots, tables
from nnvmc.profiling.record import Report
from nnvmc.report.web_page import image, paragraph, web_page

_LISTED_KERNELS = 30

_NESTING = (
    "Sampling, the local energy, the gradient and the optimiser follow one another and share no "
    "kernel. A to E are the parts of the local energy. The forward Laplacian travels through A to "
    "D, which leaves little for E; the replays of jvp and hutchinson are all in E. What the "
    "kernels' sum lacks of the step is idle time between them."
)
_PARTS = "Sampling and the gradient run the same network, so A to D recur inside them:"
_ROOF = (
    "Each disc is a kernel, with its time as its area. Bytes are a kernel's operands and results, "
    "so one that finds them in a cache can stand above the roof. Kernels that hardly compute "
    "or hardly take time are not shown."
)


def render_page(report: Report) -> str:
    sections = {
        "Stages": [
            image(plots.stages_by_family(report), "Time by stage and kernel family"),
            tables.stages(report).as_html(),
            *map(paragraph, (_NESTING, _PARTS)),
            tables.phases(report).as_html(),
        ],
        "Kernel families": [tables.families(report).as_html()],
        "Hot spots": [tables.hot_spots(report, _LISTED_KERNELS).as_html()],
        "Roofline": [
            paragraph(f"{tables.ceilings(report)} {_ROOF}"),
            image(plots.roofline(report), "Roofline"),
        ],
        "Memory": [paragraph(tables.memory(report)), image(plots.memory(report), "Memory")],
        "What if: projections, not measurements": [
            paragraph(tables.prediction(report)),
            tables.projections(report).as_html(),
            paragraph(tables.assumptions_in_words(report["what_if"]["assumptions"])),
        ],
    }
    settings = {key: report.get(key) for key in ("config", "versions")}
    head = tables.title(report), tables.headline(report), report["warnings"]
    return web_page(*head, sections, settings)
