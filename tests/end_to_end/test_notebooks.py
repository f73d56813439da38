import ast
import contextlib
import io

import matplotlib.pyplot as plt
import nbformat
import pytest
from IPython.display import Image
from nbclient import NotebookClient
from support import ROOT, slow

NAMES = [path.stem for path in sorted(ROOT.glob("notebooks/*.ipynb"))]
QUICK = "lih", "nodes"
SHORT = """
cfg.sampler.walkers, cfg.sampler.burn_in = 32, 5
cfg.pretrain.steps, cfg.train.steps, cfg.evaluate.steps = 0, 60, 40
"""
SMALL = SHORT + 'cfg.ansatz.layers, cfg.ansatz.width, cfg.optimizer.name = 1, 8, "adam"\n'
# Four steps teach a network nothing, so a Morse surface gives the labels.
SMALL_LABELS = """
import ase.io, support
cfg.workdir, steps, temperature = "labels.xyz", 200, 30
ase.io.write(cfg.workdir, support.morse_frames(40, symbols=["H3"]))
scan = lambda cfg: [{"error": 0.0}]
cfg.fit.update({key[5:]: value for key, value in support.SMALL_FIT.items()})
"""
HYDROGEN = 'cfg.system.molecule, cfg.ansatz.name = "H", "user_models:Hydrogenic"\n'

# What to append to the cell of parameters, how many plots to expect, and a phrase of the output.
REDUCED = {
    "lih": (SMALL + "n_samples = 64", 3, "after 60 training steps"),
    "nodes": (SMALL + "n_points = 32", 1, "LiH: E = "),
    "tuning": (HYDROGEN + 'presets = ["low_memory"]', 2, "left of the ridge"),
    "compare": (
        SHORT + HYDROGEN + 'ansatze, laplacians = {cfg.ansatz.name: {"zeta": 0.9}}, ["jvp"]',
        2,
        "Hydrogenic: H: E = ",
    ),
    "binding_curve": (
        SMALL + 'cfg.scan.lengths, basis, n_references = [1.4, 2.0], "sto-3g", 3',
        1,
        "2.0 bohr: ",
    ),
    "excited_curves": (
        SMALL + 'cfg.scan.lengths, basis, n_references = [1.4, 2.0], "sto-3g", 3',
        1,
        "2.0 bohr: ",
    ),
    "tensor_network": (
        SMALL
        + """
cfg.system.molecule = solver.system.molecule = "H2"
solver.contract.basis, solver.contract.active_orbitals, cfg.pretrain.steps = "sto-3g", 2, 5
""",
        1,
        "H2: E = -1.137276 Ha",
    ),
    "dynamics": (
        SMALL_LABELS,
        2,
        "200 steps of 8 replicas",
    ),
    "own_ansatz": (SHORT + "layers = 0", 1, "<S²> = "),
}


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_plots(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs_of(notebook))


def run_in_a_kernel(notebook, folder):
    """The number of plots that the notebook shows, and its text."""
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    return count_plots(notebook), "".join(output.get("text", "") for output in outputs_of(notebook))


def run_here(notebook, folder):
    """The same in this process, which has done the imports and shares its compiled steps."""
    plt.switch_backend("agg")
    names, n_plots = {}, 0
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as text:
        for source in (cell.source for cell in notebook.cells if cell.cell_type == "code"):
            *statements, last = ast.parse(source).body
            is_shown = isinstance(last, ast.Expr) and not source.endswith(";")
            body = statements if is_shown else [*statements, last]
            exec(compile(ast.Module(body, []), "cell", "exec"), names)
            if is_shown:
                value = eval(compile(ast.Expression(last.value), "cell", "eval"), names)
                n_plots += isinstance(value, Image) and value.data[:4] == b"\x89PNG"
            for figure in map(plt.figure, plt.get_fignums()):
                figure.canvas.draw()
                plt.close(figure)
                n_plots += 1
    return n_plots, text.getvalue()


def stored(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_is_stored_with_its_plots(name):
    assert count_plots(stored(name)) == REDUCED[name][1]


@pytest.mark.xdist_group("notebooks")  # which share steps, unless they compile them at once
@pytest.mark.parametrize(
    ("name", "run"),
    [
        *((x, run_here) for x in QUICK),
        *(slow(x, run_in_a_kernel) for x in NAMES),
    ],
)
def test_a_notebook_runs_at_a_reduced_size(name, run, tmp_path):
    changes, n_plots, phrase = REDUCED[name]
    notebook = stored(name)
    (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", []))
    parameters.source += "\n" + changes
    shown, text = run(notebook, tmp_path)
    assert shown == n_plots
    assert phrase in text
