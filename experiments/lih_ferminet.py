"""FermiNet on lithium hydride, sized for a laptop.

For a GPU, `:quick` takes the full-size network to chemical accuracy, and `:paper` well beyond it.
"""

from ml_collections import ConfigDict

from nnvmc import InputError
from nnvmc.config import default_config


def get_config(size: str = "laptop") -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "LiH"
    cfg.ansatz.name = "ferminet"
    cfg.optimizer.learning_rate = 0.15
    cfg.optimizer.damping = 3e-4

    if size == "laptop":
        cfg.ansatz.layers = 3
        cfg.ansatz.width = 64
        cfg.ansatz.pair_width = 16
        cfg.ansatz.determinants = 4
        cfg.sampler.walkers = 256
        cfg.pretrain.steps = 300
        cfg.pretrain.learning_rate = 3e-3
        cfg.train.steps = 2000
        cfg.optimizer.decay_steps = 600.0
        cfg.evaluate.steps = 1200
    elif size == "quick":
        cfg.pretrain.steps = 0  # on so small a molecule, it takes longer to compile than it saves
        cfg.train.steps = 2500
        cfg.optimizer.decay_steps = 500.0
        cfg.evaluate.steps = 600
    elif size == "paper":
        cfg.sampler.walkers = 1024
        cfg.pretrain.steps = 500
        cfg.train.steps = 6000
        cfg.optimizer.decay_steps = 1000.0
        cfg.evaluate.steps = 2000
    else:
        raise InputError(
            f"lih_ferminet.py has no size {size!r}. Choose from: laptop, quick, paper."
        )
    return cfg
