import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT

# What to append to the cell of parameters, how many plots to expect, and a phrase of the output.
REDUCED = {
    "lih": (
        """
cfg.ansatz.layers, cfg.ansatz.width = 1, 8
cfg.sampler.walkers, cfg.sampler.burn_in = 32, 5
cfg.pretrain.steps, cfg.train.steps, cfg.evaluate.steps = 0, 60, 40
n_samples = 64
""",
        3,
        "after 60 training steps",
    ),
    "tuning": (
        """
cfg.system.molecule, cfg.ansatz.name = "H", "user_models:Hydrogenic"
presets = ["low_memory"]
""",
        2,
        "left of the ridge",
    ),
}


@pytest.mark.parametrize("name", [path.stem for path in sorted(ROOT.glob("notebooks/*.ipynb"))])
def test_a_notebook_runs_at_a_reduced_size(name, tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # compile as a user does
    changes, n_plots, phrase = REDUCED[name]
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", []))
    parameters.source += changes
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == n_plots
    assert phrase in "".join(output.get("text", "") for output in outputs)
