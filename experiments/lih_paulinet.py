"""PauliNet on lithium hydride, for a GPU. Its baseline correlates the two valence electrons."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "LiH"
    cfg.ansatz.name = "paulinet"
    cfg.ansatz.active_electrons = 2
    cfg.ansatz.active_orbitals = 5
    cfg.train.steps = 3000
    cfg.optimizer.momentum = 0.0  # the published rule, for which the rates were tuned
    cfg.optimizer.learning_rate = 0.1
    cfg.optimizer.decay_steps = 500.0
    cfg.evaluate.steps = 2000
    return cfg
