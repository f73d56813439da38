"""The full-size Psiformer on benzene, with 42 electrons and 4,096 walkers on one GPU.

Pre-training needs many steps but few walkers. `:pretrain` does that alone, and a run without it
goes on from there in the same work directory.
"""

from ml_collections import ConfigDict

from nnvmc import InputError
from nnvmc.config import default_config


def get_config(stage: str = "train") -> ConfigDict:
    cfg = default_config()
    cfg.workdir = "runs/benzene_psiformer"
    cfg.system.molecule = "benzene"
    cfg.ansatz.name = "psiformer"
    cfg.ansatz.layer_norm = True
    cfg.sampler.walkers = 4096
    cfg.pretrain.steps = 3000
    cfg.pretrain.learning_rate = 2e-3
    if stage == "pretrain":
        cfg.sampler.walkers = 256
        cfg.train.steps = cfg.evaluate.steps = 0
    elif stage != "train":
        raise InputError(
            f"benzene_psiformer.py has no stage {stage!r}. Choose from: pretrain, train."
        )
    return cfg
