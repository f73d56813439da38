"""One Orbformer for 24 molecules of 2 to 30 electrons, for a GPU. It shows what packing gains."""

from ml_collections import ConfigDict

from nnvmc.config import default_config


def get_config() -> ConfigDict:
    cfg = default_config()
    cfg.system.molecule = [
        *("H2", "He", "Li+", "Li", "Be", "B", "C", "N", "O", "F", "Ne", "LiH", "H4_chain"),
        *("H2O", "NH3", "CH4", "H10_chain", "CO", "N2", "C2H4", "C2H6"),
        *("C4H4_ground", "C4H4_transition_state", "bicyclobutane"),
    ]
    cfg.ansatz.name = "orbformer"
    cfg.sampler.walkers = 256
    cfg.train.spin_penalty = 0.0  # the same work for every molecule
    # The moves and the optimiser of the standard step.
    cfg.sampler.update(moves=10, scaled=False, jumps=False, target_acceptance=0.5)
    cfg.optimizer.update(momentum=0.0, learning_rate=0.1)
    cfg.train.average = 0.0
    return cfg
