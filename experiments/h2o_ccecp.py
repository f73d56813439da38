"""FermiNet on water's eight valence electrons, for a GPU or `:laptop`."""

from ml_collections import ConfigDict

from nnvmc import InputError
from nnvmc.config import default_config, load_config


def get_config(size: str = "gpu") -> ConfigDict:
    if size == "gpu":
        cfg = default_config()
        cfg.ansatz.name = "ferminet"
        cfg.train.steps = 6000
    elif size == "laptop":
        cfg = load_config("lih_ferminet:laptop")
        cfg.workdir = None
        cfg.optimizer.name = "spring"
        cfg.train.steps = 3000
        cfg.evaluate.steps = 600
    else:
        raise InputError(f"h2o_ccecp.py has no size {size!r}. Choose from: gpu, laptop.")
    cfg.system.molecule = "H2O"
    cfg.system.ecp = "ccecp"
    cfg.pretrain.steps = 3000  # few samples fall in the core, whose shape matters most
    return cfg
