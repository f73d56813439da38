"""The full-size LapNet on lithium hydride, for a GPU."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "LiH"
    cfg.ansatz.name = "lapnet"
    cfg.train.steps = 5000
    cfg.evaluate.steps = 1500
    return cfg
