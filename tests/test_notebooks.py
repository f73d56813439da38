import nbformat
from nbclient import NotebookClient
from support import ROOT

REDUCED = """
cfg.ansatz.layers, cfg.ansatz.width = 1, 8
cfg.sampler.walkers, cfg.sampler.burn_in = 32, 5
cfg.pretrain.steps, cfg.train.steps, cfg.evaluate.steps = 5, 60, 40
n_samples = 64
"""


def test_the_lih_notebook_runs_at_a_reduced_size(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "lih.ipynb", as_version=4)
    (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", []))
    parameters.source += REDUCED
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    assert "after 60 training steps" in "".join(output.get("text", "") for output in outputs)
