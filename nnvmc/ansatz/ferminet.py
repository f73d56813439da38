"""FermiNet (Pfau et al., arXiv:1909.02487), with full determinants and isotropic envelopes."""

import math

import flax.linen as nn

from nnvmc import ops
from nnvmc.ansatz import realignment
from nnvmc.layers import Dense, OrbitalHead
from nnvmc.ops import Value
from nnvmc.runtime.labels import Part
from nnvmc.systems.alignment import Alignment
from nnvmc.types import Count, Params, Psi, System


class FermiNet(nn.Module):
    """A one-electron stream h_i and a pair stream p_ij that mix through means over each spin."""

    layers: Count = 4
    width: Count = 256
    pair_width: Count = 32
    determinants: Count = 16

    def __call__(self, system: System, r: Value) -> Psi:
        """psi at one configuration `r` of shape (electrons, 3), in bohr."""
        return ops.determinant_sum(self.orbitals(system, r))

    @nn.compact
    def orbitals(self, system: System, r: Value) -> Value:
        """The (determinants, electrons, orbitals) matrices."""
        displacements, distances = ops.electron_nucleus(r, system.coords, system.softening)
        h = _features(displacements, distances).reshape(system.n_electrons, -1)
        pairs = _features(*ops.electron_electron(r))
        channels = system.spin_channels.values()

        for layer in range(self.layers):
            pair_means = ops.concatenate([ops.mean(pairs[:, rows], 1) for rows in channels], -1)
            spin_means = ops.concatenate([ops.mean(h[rows], 0) for rows in channels], -1)
            h = _layer(f"electron_{layer}", self.width, h, pair_means, shared=spin_means)
            if layer < self.layers - 1:
                pairs = _layer(f"pair_{layer}", self.pair_width, pairs)

        return OrbitalHead(self.determinants, name="head")(system, h, distances)

    @nn.nowrap
    def realigned(self, params: Params, system: System, alignment: Alignment) -> Params | None:
        """None where a residual carries the inputs past the first layer."""
        nuclei, pairs = realignment.of_nuclei(alignment), realignment.of_pairs(alignment)
        if self.width == len(nuclei) or (self.pair_width == len(pairs) and self.layers > 1):
            return None
        spins = len(system.spin_channels)
        inputs = {"electron_0": [nuclei] + [pairs] * spins + [nuclei] * spins}
        inputs |= {"pair_0": [pairs]} if self.layers > 1 else {}
        return realignment.realigned(params, alignment, **inputs)


@Part.FEATURES.scope()
def _features(displacements: Value, distances: Value) -> Value:
    return ops.concatenate([distances[..., None], displacements], -1)


def _layer(name: str, width: int, x: Value, *others: Value, shared: Value | None = None) -> Value:
    """A tanh layer, with `x` as its residual if the widths agree."""
    dense = Dense(width, activation=ops.tanh, name=name)
    if x.shape[-1] != width:
        return dense(x, *others, shared=shared)
    return dense(x, *others, shared=shared, residual=x, scale=math.sqrt(0.5))
