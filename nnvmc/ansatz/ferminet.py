"""FermiNet (Pfau et al., arXiv:1909.02487), with full determinants and isotropic envelopes."""

import math

import flax.linen as nn

from nnvmc import ops
from nnvmc.layers import Dense, OrbitalHead
from nnvmc.ops import Value
from nnvmc.stages import Part
from nnvmc.types import Count, Psi, System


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
        displacements, distances = ops.electron_nucleus(r, system.coords)
        h = _features(displacements, distances).reshape(system.n_electrons, -1)
        pairs = _features(*ops.electron_electron(r))
        channels = system.spin_channels.values()

        for layer in range(self.layers):
            pair_means = ops.concatenate([ops.mean(pairs[:, rows], 1) for rows in channels], -1)
            spin_means = ops.concatenate([ops.mean(h[rows], 0) for rows in channels], -1)
            update = Dense(self.width, name=f"electron_{layer}")(h, pair_means, shared=spin_means)
            h = _residual(h, ops.tanh(update))
            if layer < self.layers - 1:
                update = Dense(self.pair_width, name=f"pair_{layer}")(pairs)
                pairs = _residual(pairs, ops.tanh(update))

        return OrbitalHead(self.determinants, name="head")(system, h, distances)


@Part.FEATURES.scope()
def _features(displacements: Value, distances: Value) -> Value:
    return ops.concatenate([distances[..., None], displacements], -1)


def _residual(old: Value, new: Value) -> Value:
    return (old + new) * math.sqrt(0.5) if old.shape == new.shape else new
