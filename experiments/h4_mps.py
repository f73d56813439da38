"""A matrix product state for four hydrogen atoms 2 Å apart, for `nnvmc contract`."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "H 0 0 0; H 0 0 2; H 0 0 4; H 0 0 6"
    cfg.contract.state = "mps"
    cfg.contract.basis = "sto-3g"
    cfg.contract.orbitals = "localised"
    return cfg
