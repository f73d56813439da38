"""FermiNet on lithium hydride, sized for a laptop.

For a GPU, `:quick` takes the full-size network to chemical accuracy, and `:paper` well beyond it.
"""

from ml_collections import ConfigDict

from nnvmc import InputError
from nnvmc.config import default_config


def get_config(size: str = "laptop") -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "LiH"
    cfg.ansatz.name = "ferminet"

    if size == "laptop":
        cfg.ansatz.layers = 3
        cfg.ansatz.width = 64
        cfg.ansatz.pair_width = 16
        cfg.ansatz.determinants = 4
        cfg.sampler.walkers = 256
        cfg.train.steps = 2000
        cfg.evaluate.steps = 1200
    elif size == "quick":
        cfg.train.steps = 2500
        cfg.evaluate.steps = 600
    elif size == "paper":
        cfg.train.steps = 6000
        cfg.evaluate.steps = 2000
    else:
        raise InputError(
            f"lih_ferminet.py has no size {size!r}. Choose from: laptop, quick, paper."
        )
    return cfg
