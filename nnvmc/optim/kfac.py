"""Kronecker-factored approximate curvature (Martens and Grosse, arXiv:1503.05671).

The curvature is F = 2 <O O^T>, with O = d ln|psi| / d params. A dense layer applied at T
positions gets the block T A (x) G, where A is the second moment of its inputs and G twice that
of its output gradients. Every other parameter gets its diagonal entry. Layers of equal shape
are stacked and treated as one batch.

Batches of padded molecules differ in T, but share one state. There G holds the factor T, which
changes nothing else, and A is a mean over the positions that psi depends on.
"""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from nnvmc.layers.precision import Precision
from nnvmc.optim.inverses import invert_all
from nnvmc.optim.momentum import projected
from nnvmc.optim.schedule import NaturalGradient
from nnvmc.optim.scores import DenseRecord, Scores, join_bias, split_bias, summed_outer
from nnvmc.optim.taps import Path
from nnvmc.optim.ties import untied_layers
from nnvmc.runtime import parallel
from nnvmc.types import BelowOne, Params, Positive

# Tensor cores round each partial sum towards zero, so the blocks of a factor shrink unequally: by
# up to 64 epsilons in `summed_outer`. An eigenvalue falls by up to half that share of the trace.
_TENSOR_CORE_EPSILONS = 32


class Factors(NamedTuple):
    """The Kronecker factors of a stack of layers, each (layers, size, size)."""

    inputs: Array
    outputs: Array


class Curvature(NamedTuple):
    factors: dict[str, Factors]  # a stack goes by the name of its first layer
    diagonals: dict[str, Array]


class KfacState(NamedTuple):
    weight: Array  # the sum of the moving average's weights, which corrects its start
    curvature: Curvature
    direction: Params | None = None  # phi of `optim.momentum`


_Stacked = tuple[dict[str, Array], dict[Path, Array]]
"""Like the parameters: (layers, fan_in and bias, features) for each stack, and then the others."""


class _Stack(NamedTuple):
    paths: list[Path]
    record: DenseRecord  # with a leading axis over `paths`
    is_padded: bool = False

    @property
    def positions(self) -> int:
        """T, unless G holds it."""
        return 1 if self.is_padded else self.record.inputs.shape[2]

    def gradient(self, weights: Array) -> Array:
        return jax.vmap(lambda record: record.gradient(weights, len(self.paths)))(self.record)


@dataclasses.dataclass(frozen=True)
class Kfac(NaturalGradient):
    """Natural-gradient steps, with factors and inverses refreshed at every step.

    With `momentum` they are the preconditioner of `optim.momentum`. At 0 it is the published rule.
    """

    learning_rate: Positive = 0.03
    momentum: BelowOne = 0.99

    def init(self, scores: Scores) -> KfacState:
        def estimate() -> Curvature:
            records, others = scores.factored_shapes()
            return _batch_curvature(_stacks(records, scores.system.is_batch), others)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(estimate))
        direction = optax.tree.zeros_like(scores.params) if self.momentum else None
        return KfacState(jnp.zeros((), scores.r.dtype), zeros, direction)

    def update(
        self, opt_state: KfacState, scores: Scores, weights: Array, step: Array
    ) -> tuple[Params, KfacState]:
        records, others = scores.factored()
        if scores.precision.has_coarse_scores:
            records = {path: record.in_bfloat16() for path, record in records.items()}
        stacks = _stacks(records, scores.system.is_batch)
        weight = self.curvature_decay * opt_state.weight + 1
        curvature = jax.tree.map(
            lambda old, new: old + (new - old) / weight,
            opt_state.curvature,
            _batch_curvature(stacks, others),
        )

        def solve(weights: Array) -> tuple[_Stacked, _Stacked]:
            matrices, rest = _gradients(scores, stacks, others, weights)
            diagonals = {path: curvature.diagonals[_name(path)] + self.damping for path in rest}
            solved = self._precondition(stacks, curvature.factors, matrices, scores.precision)
            return (matrices, rest), (solved, jax.tree.map(jnp.divide, rest, diagonals))

        if opt_state.direction is None:
            gradient, direction = solve(weights)
            change = self.constrained_step(direction, gradient, step)
            return _unstacked(change, stacks, scores.params), KfacState(weight, curvature)
        # A memory longer than 1 / rate overshoots, by following a gradient that is already spent.
        momentum = jnp.clip(1 - self.rate(step), 0, self.momentum).astype(weights.dtype)
        guess = optax.tree.scale(momentum, _stacked(opt_state.direction, stacks, others))
        times = functools.partial(_centred_change, len(scores.r), stacks, others)
        stacked, squared_norm = projected(guess, weights, times, solve, self.damping)
        phi = _unstacked(stacked, stacks, scores.params)
        return self.step_along(phi, squared_norm, step), KfacState(weight, curvature, phi)

    def _precondition(
        self,
        stacks: dict[str, _Stack],
        factors: dict[str, Factors],
        gradients: dict[str, Array],
        precision: Precision,
    ) -> dict[str, Array]:
        """U = (A + damping_A)^-1 V (G + damping_G)^-1 / T for each layer's gradient V."""
        positions = {name: stack.positions for name, stack in stacks.items()}
        epsilons = _TENSOR_CORE_EPSILONS if precision.has_coarse_scores else 1
        damp = jax.vmap(functools.partial(_damp, epsilons=epsilons), (0, None))
        damped = {name: damp(factors[name], self.damping / positions[name]) for name in stacks}
        leaves, structure = jax.tree.flatten(damped)
        inverses = jax.tree.unflatten(structure, invert_all(leaves, precision.fused))
        return {
            name: inverse.inputs @ gradients[name] @ inverse.outputs / positions[name]
            for name, inverse in inverses.items()
        }


def _name(path: Path) -> str:
    return "/".join(path)


def _stacks(records: dict[Path, DenseRecord], is_padded: bool) -> dict[str, _Stack]:
    alike: dict[tuple, list[Path]] = {}
    for path in sorted(records):
        # Two layers may have the same T in one batch and not in another, unless they are repeats.
        role = re.sub(r"\d+", "", _name(path)) if is_padded else None
        alike.setdefault((role, *(x.shape for x in records[path])), []).append(path)
    return {
        _name(paths[0]): _Stack(
            paths, jax.tree.map(lambda *x: jnp.stack(x), *map(records.get, paths)), is_padded
        )
        for paths in alike.values()
    }


def _batch_curvature(stacks: dict[str, _Stack], others: dict[Path, Array]) -> Curvature:
    def factors(stack: _Stack) -> Factors:
        of_one = _padded_factors if stack.is_padded else _batch_factors
        outer = functools.partial(summed_outer, alike=len(stack.paths))
        return jax.vmap(functools.partial(of_one, outer))(stack.record)

    return Curvature(
        {name: factors(stack) for name, stack in stacks.items()},
        {_name(path): 2 * jnp.mean(o**2, 0) for path, o in others.items()},
    )


def _batch_factors(outer: Callable[[Array, Array], Array], record: DenseRecord) -> Factors:
    """A and G of one layer. Blocks of A that involve shared inputs need no sum over positions."""
    inputs, shared, deltas = record
    n_walkers, n_positions, _ = inputs.shape
    local = outer(inputs, inputs) / n_positions
    cross = outer(inputs.mean(1, dtype=local.dtype), shared)
    a = jnp.block([[local, cross], [cross.T, outer(shared, shared)]]) / n_walkers
    g = outer(deltas, deltas) * (2 / (n_walkers * n_positions))
    return Factors(a, g)


def _padded_factors(outer: Callable[[Array, Array], Array], record: DenseRecord) -> Factors:
    """A and T G of one layer, over the positions that have an output gradient."""
    inputs, shared, deltas = record
    is_real = jnp.any(deltas != 0, -1, keepdims=True)
    shared = jnp.broadcast_to(shared[:, None], (*inputs.shape[:2], shared.shape[1]))
    joined = jnp.where(is_real, jnp.concatenate([inputs, shared], -1), 0)
    a = outer(joined, joined) / jnp.maximum(jnp.sum(is_real), 1)
    return Factors(a, outer(deltas, deltas) * (2 / len(deltas)))


def _damp(factors: Factors, damping: float, epsilons: int) -> Factors:
    """Factors whose Kronecker product approximates A (x) G + damping."""
    a, g = factors
    mean_a, mean_g = jnp.trace(a) / len(a), jnp.trace(g) / len(g)
    live = mean_a * mean_g > 0
    a, g = jnp.where(live, a, 0), jnp.where(live, g, 0)
    if len(a) == 1 or len(g) == 1:  # a scalar factor commutes, so the damping can be exact
        one = jnp.ones((1, 1), a.dtype)
        block = _add_ridge(a * g, damping, epsilons)
        return Factors(one, block) if len(a) == 1 else Factors(block, one)
    balance = jnp.sqrt(jnp.where(live, mean_a / mean_g, 1))
    ridges = damping**0.5 * balance, damping**0.5 / balance
    return Factors(_add_ridge(a, ridges[0], epsilons), _add_ridge(g, ridges[1], epsilons))


def _add_ridge(matrix: Array, ridge: Array | float, epsilons: int) -> Array:
    # A walker near a node can inflate a factor until the ridge drowns in its rounding errors,
    # and the Cholesky factorisation would then fail.
    floor = epsilons * jnp.finfo(matrix.dtype).eps * jnp.trace(matrix)
    return matrix + jnp.maximum(ridge, floor) * jnp.eye(len(matrix), dtype=matrix.dtype)


def _gradients(
    scores: Scores, stacks: dict[str, _Stack], others: dict[Path, Array], weights: Array
) -> _Stacked:
    if scores.penalty_weights is None and untied_layers(scores) == scores.sites.keys():
        matrices = {name: stack.gradient(weights) for name, stack in stacks.items()}
        return matrices, {path: jnp.tensordot(weights, o, 1) for path, o in others.items()}
    # No record shows a penalty, or a use of a layer's weights outside the layer.
    return _stacked(scores.gradient(weights), stacks, others)


def _centred_change(
    n_walkers: int, stacks: dict[str, _Stack], others: dict[Path, Array], vector: _Stacked
) -> Array:
    """(O - <O>) v, where the mean is over the `n_walkers` of each molecule."""
    matrices, rest = vector
    terms = [jnp.tensordot(o, rest[path], o.ndim - 1) for path, o in others.items()]
    terms += [jax.vmap(DenseRecord.times)(x.record, matrices[k]).sum(0) for k, x in stacks.items()]
    by_molecule = parallel.gathered(functools.reduce(jnp.add, terms)).reshape(n_walkers, -1)
    return parallel.by_walker(by_molecule - by_molecule.mean(0)).ravel()


def _stacked(tree: Params, stacks: dict[str, _Stack], others: dict[Path, Array]) -> _Stacked:
    flat = flatten_dict(tree)
    matrices = {
        name: jnp.stack([join_bias(flat, path, stack.record) for path in stack.paths])
        for name, stack in stacks.items()
    }
    return matrices, {path: flat[path] for path in others}


def _unstacked(vector: _Stacked, stacks: dict[str, _Stack], like: Params) -> Params:
    matrices, flat = vector[0], dict(vector[1])
    for name, stack in stacks.items():
        for path, matrix in zip(stack.paths, matrices[name], strict=True):
            flat |= split_bias(matrix, path, flatten_dict(like))
    return unflatten_dict(flat)
