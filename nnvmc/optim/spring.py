"""SPRING (Goldshlager, Abrahamsen and Lin, arXiv:2401.10190).

With B walkers, S (B, parameters) has the rows (O - <O>) / sqrt(B), and e = (E - <E>) / sqrt(B):

    phi_t = mu phi_{t-1} + S^T (S S^T + lambda)^-1 (e - mu S phi_{t-1}).

At mu = 0 this is MinSR, which is stochastic reconfiguration solved in the space of the walkers.
A penalty's gradient h is no sum of scores. Adding h / lambda to mu phi_{t-1} takes it in exactly.

S S^T would take every walker's scores to every device. So several devices solve by conjugate
gradients, each of which sums one vector of parameters, with a sketch of S as the preconditioner.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from nnvmc.optim.inverses import solve
from nnvmc.optim.jacobian import Jacobian
from nnvmc.optim.schedule import DecayingRate
from nnvmc.optim.score_matrix import ScoreMatrix, can_form
from nnvmc.optim.scores import Scores
from nnvmc.optim.sketch import COLUMNS_FOR_A_WALKER
from nnvmc.runtime import parallel
from nnvmc.types import BelowOne, Params, Positive

# Entries of the Gram matrix that err by n epsilons move its eigenvalues by about 2 n sqrt(B).
_RIDGE_EPSILONS = 32
_SKETCHES_TO_GAIN = 2  # a model of fewer parameters is as cheap to exchange whole
_MOST_ITERATIONS = 30  # each leaves about a third of the error


@dataclasses.dataclass(frozen=True)
class Spring(DecayingRate):
    """Steps of -min(eta, sqrt(norm_constraint) / |phi|) phi. The state is phi, unscaled."""

    learning_rate: Positive = 0.005  # above 1 - momentum, it overshoots
    decay_steps: Positive = 5000.0
    damping: Positive = 1e-3
    norm_constraint: Positive = 0.1
    momentum: BelowOne = 0.99

    def init(self, scores: Scores) -> Params:
        return optax.tree.zeros_like(scores.params)

    def update(
        self, opt_state: Params, scores: Scores, weights: Array, step: Array
    ) -> tuple[Params, Params]:
        jacobian = ScoreMatrix(scores) if can_form(scores) else Jacobian(scores)
        guess = optax.tree.scale(self.momentum, opt_state)
        if scores.penalty_weights is not None:
            guess = optax.tree.add_scale(guess, 1 / self.damping, scores.gradient(0 * weights))
        # The solve amplifies any disagreement between the three products, so none may be TF32.
        with jax.default_matmul_precision("highest"):
            # `weights` is e / sqrt(B), and the solution is scaled alike.
            residual = weights - jacobian.times(guess) / len(weights)
            solution = self._solve(scores, jacobian, residual, step)
            phi = optax.tree.add(guess, jacobian.transposed_times(solution))
        length = jnp.minimum(self.rate(step), self.norm_constraint**0.5 / optax.tree.norm(phi))
        return optax.tree.scale(-length.astype(weights.dtype), phi), phi

    def _solve(
        self, scores: Scores, jacobian: Jacobian | ScoreMatrix, vector: Array, step: Array
    ) -> Array:
        """C (C O O^T C / B + damping)^-1 C vector, where C subtracts a molecule's mean."""
        size = len(vector)

        def means(x: Array) -> Array:
            """Over the walkers on the first axis, for each of them."""
            by_molecule = x.reshape(len(scores.r), size // len(scores.r), -1)
            return jnp.broadcast_to(by_molecule.mean(0), by_molecule.shape).reshape(x.shape)

        def centred(x: Array) -> Array:
            return x - means(x)

        is_wide = optax.tree.size(scores.params) > _SKETCHES_TO_GAIN * COLUMNS_FOR_A_WALKER * size
        if not (isinstance(jacobian, Jacobian) and is_wide and jax.device_count() > 1):
            matrix, _ = _damped(jacobian.shifted_gram() / size, means, self.damping)
            return centred(solve(matrix, centred(vector), scores.precision.fused))

        sketch = jacobian.sketched_gram(jax.random.fold_in(jax.random.key(0), step))
        matrix, ridges = _damped(parallel.gathered(sketch) / size, means, self.damping)
        factor = jax.lax.linalg.cholesky(matrix), True

        def exact(x: Array) -> Array:
            change = jacobian.times(jacobian.transposed_times(parallel.by_walker(centred(x))))
            return centred(parallel.gathered(change)) / size + ridges * x

        solution, _ = jax.scipy.sparse.linalg.cg(
            exact,
            centred(parallel.gathered(vector)),
            tol=jnp.finfo(vector.dtype).eps ** 0.5,
            maxiter=_MOST_ITERATIONS,
            M=functools.partial(jax.scipy.linalg.cho_solve, factor),
        )
        return parallel.by_walker(centred(solution))


def _damped(gram: Array, means: Callable[[Array], Array], damping: float) -> tuple[Array, Array]:
    """The centred matrix with a ridge, and that ridge."""
    by_column = means(gram)
    overall = means(by_column.T)
    # Rounding can outweigh the damping and break the factorisation. Each walker's ridge covers
    # the errors of its own row, so that one walker near a node does not damp all the others.
    sizes = jnp.diag(gram) + jnp.abs(jnp.diag(by_column)) + jnp.abs(jnp.diag(overall))
    floor = _RIDGE_EPSILONS * len(gram) ** 0.5 * jnp.finfo(gram.dtype).eps * sizes
    ridges = jnp.maximum(damping, floor)
    return gram - by_column - by_column.T + overall + jnp.diag(ridges), ridges
