"""For `nnvmc survey`: what all cells share, for a GPU or `:laptop`.

The command sets the ansatz, molecule, Laplacian and precision. All ansätze have their default
sizes, and Psiformer has LayerNorm, as in the standard step.
"""

from ml_collections import ConfigDict

from nnvmc import InputError
from nnvmc.config import default_config


def get_config(size: str = "gpu") -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "CH4"
    cfg.ansatz.name = "psiformer"
    cfg.ansatz.layer_norm = True
    cfg.sampler.walkers = 1024
    cfg.train.spin_penalty = 0.0  # the same work for every molecule
    # The moves and the optimiser of the standard step.
    cfg.sampler.update(moves=10, scaled=False, jumps=False, target_acceptance=0.5)
    cfg.optimizer.update(momentum=0.0, learning_rate=0.1)
    cfg.train.average = 0.0
    # The wave functions on which the error bars are compared.
    cfg.pretrain.steps = 500
    cfg.train.steps = 1000
    cfg.evaluate.steps = 100
    if size == "laptop":
        cfg.sampler.walkers = 32
        cfg.pretrain.steps = cfg.train.steps = 100
    elif size != "gpu":
        raise InputError(f"survey has no size {size!r}. Choose from: gpu, laptop.")
    cfg.memory.chunk = cfg.sampler.walkers  # one chunk, so that memory shows its growth
    return cfg
