"""A table of text cells, for a terminal or a web page."""

import dataclasses
import html
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True)
class Table:
    """The first `n_labels` columns are aligned to the left, and the others to the right."""

    heading: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_labels: int = 1

    def as_text(self) -> str:
        lines = [self.heading, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligns = ["<" if i < self.n_labels else ">" for i in range(len(widths))]
        return "\n".join(
            "  ".join(f"{c:{a}{w}}" for c, a, w in zip(line, aligns, widths, strict=True)).rstrip()
            for line in lines
        )

    def as_html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            kinds = ["label"] * self.n_labels + ["number"] * (len(cells) - self.n_labels)
            pairs = zip(kinds, map(html.escape, cells), strict=True)
            return f"<tr>{''.join(f'<{tag} class={k}>{text}</{tag}>' for k, text in pairs)}</tr>"

        rows = [row(self.heading, "th"), *(row(cells, "td") for cells in self.rows)]
        return "<table>\n" + "\n".join(rows) + "\n</table>"
