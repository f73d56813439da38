"""The full-size FermiNet on methane, to within 3 mHa in a few minutes on one GPU."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "CH4"
    cfg.ansatz.name = "ferminet"
    cfg.train.steps = 15_000
    cfg.evaluate.steps = 1500
    return cfg
