"""The full-size FermiNet on methane, for a GPU: a few minutes' run to extend with train.steps."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "CH4"
    cfg.ansatz.name = "ferminet"
    cfg.train.steps = 5000
    return cfg
