"""Orbformer on lithium hydride alone: full size for a GPU, or `:laptop`.

With `--config.init_from=runs/small_molecules`, it fine-tunes that run.
"""

from ml_collections import ConfigDict

from nnvmc import InputError
from nnvmc.config import default_config


def get_config(size: str = "gpu") -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "LiH"
    cfg.ansatz.name = "orbformer"
    cfg.pretrain.steps = 0
    cfg.train.steps = 2000
    cfg.optimizer.momentum = 0.0  # the published rule, for which the rates were tuned
    cfg.optimizer.learning_rate = 0.1
    if size == "laptop":
        cfg.ansatz.layers = 2
        cfg.ansatz.heads = 4
        cfg.ansatz.head_width = 8
        cfg.ansatz.determinants = 4
        cfg.ansatz.generator_layers = 1
        cfg.ansatz.nuclear_width = 16
        cfg.ansatz.orbital_width = 32
        cfg.sampler.walkers = 256
        cfg.train.steps = 1500
        cfg.optimizer.decay_steps = 500.0
    elif size != "gpu":
        raise InputError(f"Orbformer's configs have no size {size!r}. Choose from: gpu, laptop.")
    return cfg
