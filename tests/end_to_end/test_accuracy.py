"""The laptop experiment against exact energies. Run with `launch/test.sh -m slow`."""

import pytest

from nnvmc.config import load_config
from nnvmc.train import train


@pytest.mark.slow
@pytest.mark.parametrize(
    ("molecule", "charge", "exact", "tolerance"),
    [
        ("LiH", 0, -8.070548, 2e-3),
        ("H", 0, -0.5, 1e-3),
        ("He", 0, -2.903724, 1e-3),
        ("H2", 0, -1.174476, 1e-3),
        ("H", -1, -0.527751, 1e-3),
        ("H 0 0 0; H 0 0 1.058354", 1, -0.602634, 1e-3),
    ],
)
def test_the_laptop_config_reaches_the_exact_energy(tmp_path, molecule, charge, exact, tolerance):
    config = load_config("experiments/lih_ferminet.py")
    config.workdir, config.system.molecule = tmp_path, molecule
    config.system.charge = charge
    result = train(config)
    assert result.error < 6e-4
    assert exact - 3 * result.error - 1e-6 < result.energy < exact + tolerance
