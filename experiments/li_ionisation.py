"""For `nnvmc scan`: lithium's ionisation energy from one Orbformer, for a GPU or `:laptop`."""

from ml_collections import ConfigDict

from nnvmc.config import load_config


def get_config(size: str = "gpu") -> ConfigDict:
    cfg = load_config(f"lih_orbformer:{size}")
    cfg.workdir = None
    cfg.system.molecule = "Li"
    cfg.scan.charges = (0, 1)
    return cfg
