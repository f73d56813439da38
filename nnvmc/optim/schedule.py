"""Step lengths."""

import dataclasses
from typing import TypeVar

import jax.numpy as jnp
import optax
from jax import Array

from nnvmc.types import Fraction, Positive

Tree = TypeVar("Tree")


@dataclasses.dataclass(frozen=True)
class DecayingRate:
    """The learning rate eta(t) = learning_rate / (1 + t / decay_steps)."""

    learning_rate: Positive = 0.05
    decay_steps: Positive = 10_000.0

    def rate(self, step: Array) -> Array:
        return self.learning_rate / (1 + step / self.decay_steps)


@dataclasses.dataclass(frozen=True)
class NaturalGradient(DecayingRate):
    """The options and the step rule that both KFAC back ends share."""

    learning_rate: Positive = 0.1
    decay_steps: Positive = 1000.0
    damping: Positive = 1e-4
    norm_constraint: Positive = 1e-3
    curvature_decay: Fraction = 0.95

    def constrained_step(self, direction: Tree, gradient: object, step: Array) -> Tree:
        """-eta U, shortened until its squared Fisher norm eta^2 U.g is within the constraint."""
        return self.step_along(direction, jnp.abs(optax.tree.vdot(direction, gradient)), step)

    def step_along(self, direction: Tree, squared_norm: Array, step: Array) -> Tree:
        """The same, for a direction of known norm."""
        length = jnp.minimum(self.rate(step), jnp.sqrt(self.norm_constraint / squared_norm))
        return optax.tree.scale(-length.astype(squared_norm.dtype), direction)
