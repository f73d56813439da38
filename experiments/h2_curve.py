"""For `nnvmc scan`: the binding curve of H2 from one Orbformer, for a GPU or `:laptop`."""

from ml_collections import ConfigDict

from nnvmc.config import load_config


def get_config(size: str = "gpu") -> ConfigDict:
    cfg = load_config(f"lih_orbformer:{size}")
    cfg.workdir = None
    cfg.system.molecule = "H2"
    cfg.system.unit = "bohr"
    cfg.scan.lengths = (1.0, 1.2, 1.4, 1.7, 2.0, 2.5, 3.0, 4.0)
    cfg.sampler.walkers = 256
    cfg.train.steps = 1500
    if size == "laptop":
        cfg.sampler.walkers = 64
        cfg.train.steps = 1000
    return cfg
