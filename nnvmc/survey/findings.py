"""The findings of the survey arXiv:2603.18126, as a summary of it gives them, beside ours."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from nnvmc.report.table import Table
from nnvmc.survey.grid import ANSATZE
from nnvmc.survey.rows import Row

_LEEWAY = 1.2  # the survey used other codes and cards
_GROWTH = "growth"
_REPLAYED, _TRANSFORMERS = ("paulinet", "ferminet"), ("psiformer", "orbformer")


class Finding(NamedTuple):
    wording: str
    published: tuple[float, float]
    column: str
    ansatze: Sequence[str]
    path: str | None = None  # unset: the nearest to the code in which the survey ran that ansatz

    def figures(self, rows: Sequence[Row], path: str | None) -> list[float]:
        """One for each ansatz and molecule that has been measured."""

        def counts(row: Row) -> bool:
            nearest = "jvp" if row["ansatz"] in _REPLAYED else "forward"
            return row["ansatz"] in self.ansatze and row["path"] == (path or nearest)

        rows = list(filter(counts, rows))
        if self.column != _GROWTH:
            scale = 100 if self.column.endswith("_share") else 1
            return [scale * row[self.column] for row in rows if row[self.column] is not None]
        ms = {(row["ansatz"], row["molecule"]): row["step_ms"] for row in rows}
        ends = ((ms.get((name, "LiH")), ms.get((name, "C4H4"))) for name in self.ansatze)
        return [last / first for first, last in ends if first and last]

    def verdict(self, figures: list[float]) -> str:
        if not figures:
            return "not measured"
        low, high = self.published
        holds = low / _LEEWAY <= statistics.median(figures) <= high * _LEEWAY
        return "holds" if holds else "does not hold"


FINDINGS = (
    Finding("LiH to C4H4, PauliNet and FermiNet, times", (30, 42), _GROWTH, _REPLAYED),
    Finding("LiH to C4H4, the transformers, times", (8, 9), _GROWTH, _TRANSFORMERS),
    Finding("  the same under Hutchinson", (8, 9), _GROWTH, _TRANSFORMERS, "hutchinson"),
    Finding("PauliNet in elementwise kernels, %", (52, 52), "elementwise_share", ["paulinet"]),
    Finding("GEMMs in Psiformer's sampling, %", (62, 62), "sampling_gemm_share", ["psiformer"]),
    Finding("attention in Orbformer, %", (10, 20), "attention_share", ["orbformer"]),
    Finding("hot kernels' SM use, %", (22, 26), "sm_percent", ANSATZE),
    Finding("hot kernels' L2 hit rate, %", (48, 60), "l2_hit_percent", ANSATZE),
)


def table(rows: Sequence[Row]) -> Table:
    lines = []
    for finding in FINDINGS:
        ours, fused = (finding.figures(rows, path) for path in (finding.path, "fused"))
        # The fused path has one Laplacian, so it says nothing about another.
        spans = map(_span, (finding.published, ours, [] if finding.path else fused))
        lines.append([finding.wording, finding.verdict(ours), *spans])
    return Table(["finding", "here it", "survey", "ours, plain", "ours, fused"], lines, 2)


def _span(figures: Sequence[float]) -> str:
    ends = (min(figures), max(figures)) if figures else ()
    return " to ".join(dict.fromkeys(f"{x:.0f}" if x >= 9.95 else f"{x:.2g}" for x in ends))
