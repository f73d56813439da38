"""For `nnvmc scan`: the energy of LiH → Li + H, on any device."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = ["LiH", "Li", "H"]
    cfg.scan.coefficients = (-1, 1, 1)
    cfg.train.tolerance = 8e-4  # 0.5 kcal/mol
    return cfg
