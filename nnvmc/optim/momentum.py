"""Momentum that each batch corrects, for any preconditioner P.

With J = O - <O> at the B walkers, and e their centred energies:

    d = P J^T (e - mu J phi) / B,    phi <- mu phi + alpha d,

where alpha minimises |e - J phi|^2. This is SPRING's projection (Goldshlager, Abrahamsen and Lin,
arXiv:2401.10190) along one direction in place of B. Over many steps, phi approaches the natural
gradient of the full Fisher matrix, of which P need only be a rough inverse.
"""

from collections.abc import Callable

import jax.numpy as jnp
import optax
from jax import Array

from nnvmc.optim.schedule import Tree


def projected(
    guess: Tree,
    weights: Array,
    times: Callable[[Tree], Array],
    solve: Callable[[Array], tuple[Tree, Tree]],
    damping: float,
) -> tuple[Tree, Array]:
    """The new phi from the `guess` mu phi, and the mean square of J phi.

    `weights` is e / B, `times(v)` is J v, and `solve(w)` gives J^T w and P J^T w.
    """
    predicted = times(guess)
    gradient, direction = solve(weights - predicted / len(weights))
    effect = times(direction)
    # A direction that no walker feels, as a penalty's may be, would otherwise have no limit.
    curvature = jnp.mean(effect**2) + damping * optax.tree.vdot(direction, direction)
    alpha = optax.tree.vdot(gradient, direction) / jnp.where(curvature > 0, curvature, 1)
    phi = optax.tree.add_scale(guess, alpha, direction)
    return phi, jnp.mean((predicted + alpha * effect) ** 2)
