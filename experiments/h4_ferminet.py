"""A small FermiNet on the molecule of `h4_mps`, to try with and without `baseline_from`."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "H 0 0 0; H 0 0 2; H 0 0 4; H 0 0 6"
    cfg.ansatz.name = "ferminet"
    cfg.ansatz.layers = 3
    cfg.ansatz.width = 64
    cfg.ansatz.pair_width = 16
    cfg.sampler.walkers = 256
    cfg.pretrain.steps = 500
    cfg.train.steps = 1000
    cfg.evaluate.steps = 400
    return cfg
