"""For `nnvmc scan`: energies and forces of H3+ from one Orbformer, for a GPU or `:laptop`."""

import numpy as np
from ml_collections import ConfigDict

from nnvmc.config import load_config


def triangles(count: int) -> list[str]:
    """In bohr. The sides go from 1.3 to 2.15, along a sequence that fills that cube evenly."""
    sides = 1.3 * 1.65 ** ((0.5 + np.arange(count)[:, None] / 1.220744 ** np.arange(1, 4)) % 1)
    a, b, c = np.sort(sides).T  # one order of like atoms leaves the network less to learn
    x = (c**2 + b**2 - a**2) / (2 * c)
    corners = zip(c, x, np.sqrt(b**2 - x**2), strict=True)
    return ["H 0 0 0; H {:.4f} 0 0; H {:.4f} {:.4f} 0".format(*corner) for corner in corners]


def get_config(size: str = "gpu") -> ConfigDict:
    cfg = load_config(f"h2_curve:{size}")
    cfg.workdir = cfg.scan.lengths = None
    cfg.system.molecule = triangles(32 if size == "laptop" else 96)
    cfg.system.charge, cfg.system.spin = 1, 0
    cfg.train.spin_penalty = 0.0  # two electrons of opposite spin and no node are a singlet
    cfg.train.steps = 1500 if size == "laptop" else 4000
    cfg.evaluate.steps = 200
    cfg.evaluate.observables = "forces"
    return cfg
