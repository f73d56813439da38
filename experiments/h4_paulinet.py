"""PauliNet on four hydrogen atoms at twice their usual spacing, for a GPU.

One determinant describes such bonds badly. `:hartree_fock` shows what the CASSCF baseline gains.
"""

from ml_collections import ConfigDict

from nnvmc import InputError
from nnvmc.config import default_config


def get_config(baseline: str = "casscf") -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = "H 0 0 0; H 0 0 3.6; H 0 0 7.2; H 0 0 10.8"
    cfg.system.unit = "bohr"
    cfg.ansatz.name = "paulinet"
    cfg.train.steps = 3000
    cfg.train.clip = 30.0
    cfg.optimizer.momentum = 0.0  # the published rule, for which the rates were tuned
    cfg.optimizer.learning_rate = 0.05
    cfg.optimizer.damping = 1e-3
    cfg.optimizer.decay_steps = 500.0
    if baseline == "casscf":
        cfg.ansatz.active_electrons = 4
        cfg.ansatz.active_orbitals = 4
    elif baseline != "hartree_fock":
        raise InputError(
            f"h4_paulinet.py has no baseline {baseline!r}. Choose from: casscf, hartree_fock."
        )
    return cfg
