"""`result.json` warns of a doubtful energy, and of no sound one."""

import json

import numpy as np
import pytest
from support import autoregressive, tiny_config

from nnvmc.estimates import diagnostics
from nnvmc.estimates.tally import Tally
from nnvmc.train import train

# exp(-0.8 r) on hydrogen, measured as it is.
SOUND = {"ansatz__name": "user_models:Hydrogenic", "ansatz__zeta": 0.8, "system__molecule": "H"}
SOUND |= {"sampler__walkers": 512, "sampler__burn_in": 200, "train__steps": 0}
SOUND |= {"evaluate__steps": 2000}


def warnings_of(workdir, **changes):
    train(tiny_config(workdir, **SOUND | changes))
    return " ".join(json.loads((workdir / "result.json").read_text())["warnings"])


def test_a_sound_run_has_no_warning(tmp_path):
    still = {"optimizer__name": "user_models:Reckless", "train__steps": 500}
    assert warnings_of(tmp_path, **still) == ""


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"evaluate__steps": 10}, "too short"),
        ({"sampler__burn_in": 0, "ansatz__zeta": 0.3, "evaluate__steps": 100}, "not equilibrated"),
        (
            {"sampler__burn_in": 0, "sampler__step_size": 1e-6, "evaluate__steps": 100},
            "hardly moved",
        ),
        (
            {"laplacian__name": "user_models:Shifted", "ansatz__zeta": 1.0, "evaluate__steps": 100},
            "below the exact",
        ),
        (
            {"optimizer__name": "user_models:Reckless", "optimizer__change": "0.2"}
            | {"optimizer__at": 200, "train__steps": 200, "train__average": 0},
            "disagrees with the end of training",  # 20 mHa, from zeta = 0.8 to 1
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_doubtful_run_says_why(tmp_path, changes, warning):
    assert warning in warnings_of(tmp_path, **changes)


def tally_of(series):
    tally = Tally(len(series))
    for energies in series.T:
        tally.add(energies)
    return tally


def test_each_walkers_drift_is_that_of_its_least_squares_line():
    series = np.random.default_rng(0).normal(-8, 1, (5, 30))
    slopes = np.polyfit(np.arange(30), series.T, 1)[0]
    np.testing.assert_allclose(tally_of(series).drifts(), 29 * slopes)


def test_heavy_tails_and_long_memory_raise_no_false_alarm_but_a_transient_does():
    rng = np.random.default_rng(0)

    def is_flagged(transient):
        chains = autoregressive(rng, 0.9, (256, 60))
        energies = np.exp(1.5 * chains) + transient * np.exp(-np.arange(60) / 20)
        sizes = 5 + chains[:, 0], 5 + chains[:, -1]
        return any(diagnostics.check_equilibrium(tally_of(energies), *sizes))

    assert not any(is_flagged(0) for _ in range(300))
    assert all(is_flagged(6) for _ in range(20))
