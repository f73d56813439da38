"""A report as one HTML file, with no scripts and nothing to fetch."""

import base64
import html
import io
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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


def web_page(
    title: str,
    lead: str,
    warnings: Sequence[str],
    sections: Mapping[str, Sequence[str]],
    settings: Mapping[str, object],
) -> str:
    """The sections' bodies are HTML, and all else is text."""
    title, config = html.escape(title), html.escape(json.dumps(settings, indent=2))
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        paragraph(lead),
        *(f'<p class="warning">{html.escape(warning)}</p>' for warning in warnings),
        *(
            f"<h2>{html.escape(name)}</h2><section>{''.join(body)}</section>"
            for name, body in sections.items()
        ),
        f"<details><summary>Config</summary><pre>{config}</pre></details></html>",
    ]
    return "\n".join(lines) + "\n"


def paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def image(figure: "Figure", description: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/svg+xml;base64,{data}">'
