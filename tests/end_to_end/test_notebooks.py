import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT

NAMES = [path.stem for path in sorted(ROOT.glob("notebooks/*.ipynb"))]
SHORT = """
cfg.sampler.walkers, cfg.sampler.burn_in = 32, 5
cfg.pretrain.steps, cfg.train.steps, cfg.evaluate.steps = 0, 60, 40
"""
SMALL = SHORT + "cfg.ansatz.layers, cfg.ansatz.width = 1, 8\n"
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
    "tensor_network": (
        SMALL
        + """
cfg.system.molecule = solver.system.molecule = "H2"
solver.contract.basis, solver.contract.active_orbitals, cfg.pretrain.steps = "sto-3g", 2, 5
""",
        1,
        "H2: E = -1.137276 Ha",
    ),
    "own_ansatz": (SHORT + "layers = 0", 1, "<S²> = "),
}


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_plots(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs_of(notebook))


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_has_its_plots_and_runs_at_a_reduced_size(name, tmp_path, monkeypatch):
    if name == "lih":
        monkeypatch.delenv("XLA_FLAGS", raising=False)  # compile as a user does
    changes, n_plots, phrase = REDUCED[name]
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    assert count_plots(notebook) == n_plots
    (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", []))
    parameters.source += "\n" + changes
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert count_plots(notebook) == n_plots
    assert phrase in "".join(output.get("text", "") for output in outputs_of(notebook))
