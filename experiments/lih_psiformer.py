"""The full-size Psiformer on lithium hydride, for a GPU."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "LiH"
    cfg.ansatz.name = "psiformer"
    cfg.ansatz.layer_norm = True
    cfg.train.steps = 2000
    return cfg
