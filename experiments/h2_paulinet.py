"""PauliNet on the hydrogen molecule, for a GPU."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "H2"
    cfg.ansatz.name = "paulinet"
    cfg.ansatz.active_electrons = 2
    cfg.ansatz.active_orbitals = 2
    cfg.train.steps = 1500
    cfg.optimizer.momentum = 0.0  # the published rule, for which the rates were tuned
    cfg.optimizer.learning_rate = 0.1
    cfg.optimizer.decay_steps = 500.0
    return cfg
