"""One Orbformer for a few atoms and molecules, for a GPU or `:laptop`.

They hold lithium and hydrogen, but never together, so LiH tests what carries over.
"""

from ml_collections import ConfigDict

from nnvmc.config import load_config


def get_config(size: str = "gpu") -> ConfigDict:
    cfg = load_config(f"lih_orbformer:{size}")
    cfg.workdir = None
    cfg.system.molecule = [
        "H 0 0 0; H 0 0 0.7408",
        "H 0 0 0; H 0 0 1.6",
        "H4_chain",
        "Li",
        "Be",
        "Li 0 0 0; Li 0 0 2.673",
    ]
    cfg.train.shapes = 1
    cfg.sampler.walkers = 64 if size == "laptop" else 256
    return cfg
