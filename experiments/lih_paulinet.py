"""PauliNet on lithium hydride, from a CASSCF baseline."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "LiH"
    cfg.ansatz.name = "paulinet"
    cfg.ansatz.active_electrons = 2
    cfg.ansatz.active_orbitals = 5
    cfg.train.steps = 2000
    return cfg
