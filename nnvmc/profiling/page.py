"""`profile.html`: one file, with no scripts and nothing to fetch."""

import base64
import html
import io
import json
from typing import Any

from nnvmc.profiling import plots, tables

_LISTED_KERNELS = 30

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white;
       max-width: 84rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem } h2 { font-size: 1.15rem; margin-top: 2.2rem }
p { max-width: 48rem } img { max-width: 100% } section { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; margin: 1rem 0 }
th, td { padding: .15rem .45rem; white-space: pre; border-bottom: 1px solid #e4e4e4 }
.label { text-align: left } .number { text-align: right; font-variant-numeric: tabular-nums }
.warning { background: #fff3cd; padding: .5rem }
"""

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


def render_page(report: tables.Report) -> str:
    sections = {
        "Stages": [
            _image(plots.stages_by_family(report), "Time by stage and kernel family"),
            tables.stages(report).as_html(),
            *map(_paragraph, (_NESTING, _PARTS)),
            tables.phases(report).as_html(),
        ],
        "Kernel families": [tables.families(report).as_html()],
        "Hot spots": [tables.hot_spots(report, _LISTED_KERNELS).as_html()],
        "Roofline": [
            _paragraph(f"{tables.ceilings(report)} {_ROOF}"),
            _image(plots.roofline(report), "Roofline"),
        ],
        "Memory": [_paragraph(tables.memory(report)), _image(plots.memory(report), "Memory")],
    }
    title = html.escape(tables.title(report))
    settings = json.dumps({key: report[key] for key in ("config", "versions")}, indent=2)
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        _paragraph(tables.headline(report)),
        *(f'<p class="warning">{html.escape(warning)}</p>' for warning in report["warnings"]),
        *(f"<h2>{name}</h2><section>{''.join(body)}</section>" for name, body in sections.items()),
        f"<details><summary>Config</summary><pre>{html.escape(settings)}</pre></details></html>",
    ]
    return "\n".join(lines) + "\n"


def _paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def _image(figure: Any, description: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{data}">'
