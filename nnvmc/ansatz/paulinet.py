"""PauliNet (Hermann, Schätzle and Noé, arXiv:1909.08423)."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from nnvmc import ops
from nnvmc.chemistry.baseline import Baseline
from nnvmc.chemistry.recipe import Recipe
from nnvmc.layers.jastrow import pade_jastrow
from nnvmc.layers.schnet import Perceptron, SchNet
from nnvmc.ops import Value
from nnvmc.ops.determinant import configuration_sum
from nnvmc.ops.neighbours import AnyArray, longest_segments
from nnvmc.ops.pointwise import for_each_electron
from nnvmc.runtime.labels import Part
from nnvmc.types import Count, Fraction, Natural, Positive, Psi, System

_CUSP_RANGE = 0.1  # bohr, of the fixed Jastrow factor
# An orbital's value at a nucleus is so stiff that a whole natural-gradient step overshoots. In this
# unit, the optimiser's damping shortens that step.
_CUSP_UNIT = 1 / 128


class PauliNet(nn.Module):
    """psi = exp(J) sum_p c_p det(up) det(down), of baseline orbitals times a backflow factor.

    SchNet gives the backflow and the smooth part of J. Without `backflow`, the nodes are the
    baseline's. With no `layers` and no `cusps`, this is the bare baseline.
    """

    basis: str = "6-311g"
    active_electrons: Count | None = None
    active_orbitals: Count | None = None
    ci_threshold: Fraction = 0.01
    cusps: bool = True
    layers: Natural = 3
    width: Count = 128
    filter_width: Count = 64
    radial_functions: Count = 32
    cutoff: Positive | None = None
    backflow: bool = True

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.basis, self.active_electrons, self.active_orbitals, self.ci_threshold)

    @nn.nowrap
    def full_lists(self, system: System) -> tuple[int, int]:
        """Of the electrons of one spin, and of the nuclei."""
        return (max(system.n_up, system.n_down), len(system.charges)) if self.cutoff else (0, 0)

    @nn.nowrap
    def longest_lists(self, system: System, r: AnyArray) -> jax.Array:
        return longest_segments(system, r, self.cutoff or 0.0)

    @nn.compact
    def __call__(self, system: System, r: Value) -> Psi:
        """psi at one configuration `r` of shape (electrons, 3), in bohr."""
        baseline: Baseline = system.baseline
        orbitals = self._baseline_orbitals(system, r)
        jastrow = pade_jastrow(system, r, _CUSP_RANGE, _CUSP_RANGE) if self.cusps else 0
        if self.layers:
            sizes = self.layers, self.width, self.filter_width, self.radial_functions
            x = SchNet(*sizes, self.cutoff, name="schnet")(system, r)
            if self.backflow:
                with Part.ORBITALS.scope():
                    kappa = Perceptron(orbitals.shape[1], last_bias=True, name="backflow")(x)
                    orbitals = orbitals * (1 + 2 * ops.tanh(kappa / 4))
            with Part.DETERMINANTS.scope():
                jastrow = Perceptron(1, name="jastrow")(ops.sum(x, 0))[0] + jastrow

        weights = baseline.weights
        if len(weights) > 1:
            # Sizes are trained, and signs follow the baseline, whose orbitals' signs are arbitrary.
            changes = self.param("ci_changes", nn.initializers.zeros, weights.shape, r.dtype)
            weights = weights + jnp.sign(weights) * changes
        blocks, choices = [], []
        for spin, rows in system.spin_channels.items():
            occupied, chosen = baseline.strings[spin]
            blocks.append(orbitals[rows][:, occupied].transpose(1, 0, 2))
            choices.append(chosen)
        sign, log_abs = configuration_sum(blocks, choices, weights)
        return Psi(sign, log_abs + jastrow)

    @Part.ORBITALS.scope()
    @jax.default_matmul_precision("highest")
    def _baseline_orbitals(self, system: System, r: Value) -> Value:
        """(electrons, orbitals).

        In TF32 an antibonding orbital is exactly zero in a whole slab, where ln|det| has no slope.
        """
        gaussians, cusps = system.baseline.orbitals, system.baseline.cusps
        if not self.cusps:
            return for_each_electron(functools.partial(gaussians.values, system), r)
        changes = self.param("cusp_changes", nn.initializers.zeros, cusps.centre.shape, r.dtype)
        shifts = _CUSP_UNIT * changes
        return for_each_electron(functools.partial(cusps.orbitals, gaussians, system, shifts), r)
