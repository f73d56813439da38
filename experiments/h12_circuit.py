"""A circuit for twelve hydrogen atoms 1 Å apart, whose gradient needs several GB. For a GPU."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "; ".join(f"H 0 0 {z}" for z in range(12))
    cfg.contract.state = "circuit"
    cfg.contract.orbitals = "localised"
    cfg.contract.layers = 3
    cfg.xla.preset = "default"  # autotuning halves this step, and soon repays its time
    return cfg
