"""`survey.html`, and its plots as files of their own."""

from collections.abc import Callable, Mapping, Sequence

from nnvmc.profiling.tables import assumptions_in_words
from nnvmc.report.figures import save_figure
from nnvmc.report.web_page import image, paragraph, web_page
from nnvmc.storage.files import atomic_write
from nnvmc.storage.workdir import Workdir
from nnvmc.survey import findings, plots, tables
from nnvmc.survey.grid import Cell
from nnvmc.survey.records import Record
from nnvmc.survey.rows import Row

_PATHS = (
    "The paths jvp, hutchinson and forward are those Laplacians in float32, with plain operations. "
    "The path fused is the forward Laplacian in mixed precision, with the fused kernels."
)
_FINDINGS = (
    "The survey is arXiv:2603.18126, and its figures are from a summary of it. It ran PauliNet and "
    "FermiNet in DeepQMC, for which jvp stands here, and the transformers in OneQMC, for which "
    "forward does: public OneQMC has no Hutchinson estimator, though the summary credits one. Our "
    "ranges span the ansätze and molecules. A finding holds if their median is within a factor of "
    "1.2 of the survey's range."
)
_EFFICIENCY = (
    "Each path samples and measures the same trained wave function for the same time. The cost is "
    "the time that it needs for a given error bar, over that of the best path."
)


def write(
    workdir: Workdir,
    rows: Sequence[Row],
    records: Mapping[Cell, Record],
    detail: str,
    assumptions: dict[str, float],
) -> None:
    cells = [Cell(row["ansatz"], row["molecule"], row["path"]) for row in rows]
    by_cell = {cell: records[cell]["profile"] for cell in cells}
    molecule = tables.in_detail(rows, detail)
    profiles = {cell: x for cell, x in by_cell.items() if cell.molecule == molecule}
    figures = {
        "scaling": plots.scaling(rows),
        "families": plots.family_shares(profiles),
        "roofline": plots.rooflines(profiles),
    }
    for name, figure in figures.items():
        save_figure(workdir.root / f"survey_{name}.png", figure, dpi=110)

    def grid(corner: str, text: Callable[[Row], str]) -> str:
        return tables.by_molecule(rows, corner, text).as_html()

    efficiency, counters = tables.efficiency(rows), tables.counters(by_cell)
    sections = {
        "Time and memory": [
            image(figures["scaling"], "Time and memory against the number of electrons"),
            tables.step_times(rows).as_html(),
            grid("peak, GB", lambda row: f"{row['peak_bytes'] / 1e9:.2f}"),
        ],
        "The survey's findings": [paragraph(_FINDINGS), findings.table(rows).as_html()],
        f"Kernel families on {molecule}": [image(figures["families"], "Kernel families")],
        f"Roofline by stage on {molecule}": [
            image(figures["roofline"], "Roofline by stage"),
            grid("time below the ridge", lambda row: f"{row['below_ridge_share']:.0%}"),
        ],
        "Hot kernels": [
            counters.as_html() if counters.rows else paragraph("No cell has counters. Add --ncu.")
        ],
        "Statistical efficiency": [
            paragraph(_EFFICIENCY),
            efficiency.as_html() if efficiency.rows else paragraph(f"No cell is of {detail}."),
        ],
        "What if: projections, not measurements": [
            paragraph(assumptions_in_words(assumptions)),
            tables.what_if(rows, molecule).as_html(),
            paragraph(tables.accuracy(rows)),
            grid("the model's error", lambda row: f"{tables.model_error(row):+.0%}"),
        ],
    }
    pairs = zip(cells, rows, strict=True)
    warnings = [f"{cell}: {row['warnings']}" for cell, row in pairs if row["warnings"]]
    settings = {key: by_cell[cells[0]].get(key) for key in ("config", "versions")}
    with atomic_write(workdir.survey_page) as file:
        file.write(web_page(tables.title(rows), _PATHS, warnings, sections, settings).encode())
