"""Adam (Kingma and Ba, arXiv:1412.6980), through Optax."""

import dataclasses

import optax
from jax import Array

from nnvmc.optim.schedule import DecayingRate
from nnvmc.optim.scores import Scores
from nnvmc.types import Params, Positive


@dataclasses.dataclass(frozen=True)
class Adam(DecayingRate):
    """A first-order baseline: cheaper steps than KFAC, but far more of them."""

    learning_rate: Positive = 1e-3

    def init(self, scores: Scores) -> optax.OptState:
        return optax.scale_by_adam().init(scores.params)

    def update(
        self, opt_state: optax.OptState, scores: Scores, weights: Array, step: Array
    ) -> tuple[Params, optax.OptState]:
        direction, opt_state = optax.scale_by_adam().update(scores.gradient(weights), opt_state)
        return optax.tree.scale(-self.rate(step).astype(weights.dtype), direction), opt_state
