"""Twenty hydrogen atoms 1 Å apart, with 3 x 10^10 determinants, for `nnvmc contract`."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "; ".join(f"H 0 0 {z}" for z in range(20))
    cfg.contract.state = "mps"
    cfg.contract.orbitals = "localised"
    cfg.contract.convergence = 1e-5
    return cfg
