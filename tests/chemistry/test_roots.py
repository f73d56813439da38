"""The states that pre-training aims at, against measured levels."""

import numpy as np
import pytest
from support import slow

from nnvmc.chemistry import roots
from nnvmc.systems.formats.reading import SystemSettings

EV = 27.211386


@pytest.mark.parametrize(
    ("atom", "spin", "count", "levels"),
    [
        ("H", 1, 2, [10.2] * 4),
        ("He", 0, 3, [20.62, *[21.22] * 3]),
        ("He", 2, 2, [1.14] * 3),
        ("Li", 1, 2, [1.85] * 3),
        slow("Be", 0, 6, [*[5.28] * 3, 6.78, *[7.05] * 5]),  # the last are doubly excited
    ],
)
def test_the_roots_are_the_lowest_of_their_spin_with_whole_levels(atom, spin, count, levels):
    found = roots.solve(SystemSettings(atom, spin=spin).read(), "cc-pvdz", count, "basis")
    assert len(found.baselines) == count
    np.testing.assert_allclose(
        EV * (found.levels[1:] - found.levels[0])[: len(levels)], levels, atol=0.25
    )
    assert atom == "H" or np.ptp(found.levels[len(levels) - 2 : len(levels) + 1]) < roots.DEGENERATE


@pytest.mark.parametrize("count", [2, 3, 4])
def test_no_cut_parts_a_singlets_two_determinants(count):
    for baseline in roots.solve(SystemSettings("LiH").read(), "sto-3g", 3, "basis").baselines:
        kept = roots.leading(baseline, count)
        up, down = ([*map(tuple, x.occupied[x.chosen])] for x in kept.strings.values())
        weights = dict(zip(zip(up, down, strict=True), kept.weights, strict=True))
        assert 0 < len(weights) <= count
        assert [weights[b, a] for a, b in weights] == pytest.approx([*weights.values()], abs=1e-3)
