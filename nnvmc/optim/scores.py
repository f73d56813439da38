"""The scores O = d ln|psi| / d params of all walkers, in factored form.

A dense layer's score is sum over positions of (input) x (output gradient). One backward pass
gives both, and so both the energy gradient and KFAC's factors.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from nnvmc.layers.precision import Precision
from nnvmc.optim.schedule import Tree
from nnvmc.optim.slices import summed_value_and_grad
from nnvmc.optim.taps import ByCall, DenseCall, Path, Sites, find_sites, perturbed_layers
from nnvmc.runtime.labels import Part, Phase
from nnvmc.types import Params, Prepared, System

# Partial sums are added until they hold this many entries: enough to occupy every core of a GPU.
_ENTRIES_TO_FILL_A_GPU = 2**20
_SHORTEST_SLICE_TO_HALVE = 256
_MOST_SLICES_FOR_A_THREAD = 32  # XLA gives each sum one thread if it fuses it into what follows
_LONGEST_TENSOR_CORE_SUM = 2048  # their rounding errors all point one way, and so add up


def summed_outer(x: Array, y: Array, alike: int = 1) -> Array:
    """The sum of outer products x^T y over all leading axes, the first of which is the walkers'.

    cuBLAS gives a batched product one thread block for each tile of the result, however long
    the sum. Summing slices of the walkers separately is up to a hundred times faster. With `alike`
    such sums in one batch, each needs fewer slices.
    """
    slices = 1
    if jax.default_backend() != "cpu":
        # No slice may span devices, or its sum would have to cross the network twice.
        slices = n_devices = math.gcd(len(x), jax.device_count())
        entries, wanted = alike * x.shape[-1] * y.shape[-1], n_devices * _ENTRIES_TO_FILL_A_GPU
        while len(x) % (2 * slices) == 0 and entries:
            length = math.prod(x.shape[:-1]) // slices
            gains = slices * entries < wanted and length >= _SHORTEST_SLICE_TO_HALVE
            if not gains and (x.dtype != jnp.bfloat16 or length <= _LONGEST_TENSOR_CORE_SUM):
                break
            slices *= 2
    rows = math.prod(x.shape[:-1]) // slices
    x, y = (z.reshape(slices, rows, z.shape[-1]) for z in (x, y))
    wide = jnp.promote_types(x.dtype, jnp.float32)
    # Products of bfloat16 numbers are exact in float32, even on tensor cores.
    precision = "default" if x.dtype == y.dtype == jnp.bfloat16 else None
    total = jnp.sum(jnp.matmul(x.mT, y, precision=precision, preferred_element_type=wide), 0)
    return jax.lax.optimization_barrier(total) if slices > _MOST_SLICES_FOR_A_THREAD else total


class DenseRecord(NamedTuple):
    """What one dense layer saw. Its weight matrix has rows for `inputs`, then for `shared`."""

    inputs: Array  # (walkers, positions, width)
    shared: Array  # (walkers, width); ends in a 1 if the layer has a bias
    output_gradients: Array  # (walkers, positions, features)

    @Phase.GRADIENT.scope()
    def gradient(self, weights: Array, alike: int = 1) -> Array:
        """sum_b weights_b O_b as a matrix, with the bias as its last row."""
        weighted = self.output_gradients * weights[:, None, None]
        local = summed_outer(self.inputs, weighted.astype(self.inputs.dtype), alike)
        pooled = weighted.sum(1).astype(self.shared.dtype)
        return jnp.concatenate([local, summed_outer(self.shared, pooled, alike)])

    def times(self, matrix: Array) -> Array:
        """O_b . matrix (walkers,), for a matrix laid out as the `gradient` is."""
        precision = "default" if self.inputs.dtype == jnp.bfloat16 else None
        product = functools.partial(
            jnp.matmul, precision=precision, preferred_element_type=matrix.dtype
        )
        local, common = jnp.split(matrix.astype(self.inputs.dtype), [self.inputs.shape[-1]])
        outputs = product(self.inputs, local) + product(self.shared, common)[:, None]
        return jnp.sum(outputs * self.output_gradients, (1, 2))

    def in_bfloat16(self) -> "DenseRecord":
        """Rounded for good, so that all blocks of a Gram matrix come from the same numbers."""
        return DenseRecord(*(jax.lax.reduce_precision(x, 8, 7).astype(jnp.bfloat16) for x in self))


def join_bias(flat: dict[Path, Array], layer: Path, record: DenseRecord) -> Array:
    """A layer's parameters as one matrix, with the rows of its record."""
    features = record.output_gradients.shape[-1]
    paths = [(*layer, "kernel"), (*layer, "bias")]
    return jnp.concatenate([flat[path].reshape(-1, features) for path in paths if path in flat])


def split_bias(matrix: Array, layer: Path, like: dict[Path, Array]) -> dict[Path, Array]:
    """The inverse of `join_bias`."""
    kernel, bias = (*layer, "kernel"), (*layer, "bias")
    if bias not in like:
        return {kernel: matrix.reshape(like[kernel].shape)}
    return {
        kernel: matrix[:-1].reshape(like[kernel].shape),
        bias: matrix[-1].reshape(like[bias].shape),
    }


@dataclasses.dataclass(frozen=True)
class Scores:
    """Lazily computed derivatives of ln|psi| at the walkers `r` (walkers, electrons, 3).

    For a batch, `r` is (walkers, molecules, electrons, 3), and results count both axes as one.
    """

    ansatz: nn.Module
    params: Params
    system: System
    r: Array
    precision: Precision = dataclasses.field(default_factory=Precision)
    penalty_weights: Array | None = None  # (walkers,), for an ansatz with a `penalised` method
    half_records: bool = False  # only for `factored`, whose taps change no value

    @property
    def n_walkers(self) -> int:
        return math.prod(self.r.shape[:-2])

    @property
    def one_walker(self) -> tuple[System, jax.ShapeDtypeStruct]:
        """The shapes of a system and its positions, for tracing."""
        system = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape[self.system.is_batch :], x.dtype), self.system
        )
        return system, jax.ShapeDtypeStruct(self.r.shape[-2:], self.r.dtype)

    def each(self, function: Callable[..., Tree], *own: object) -> Tree:
        """`function(system, r, *own)` of each walker."""
        if self.system.is_batch:
            own = jax.tree.map(lambda x: x.reshape(*self.r.shape[:2], *x.shape[1:]), own)
            function = jax.vmap(function)
        results = jax.vmap(function, (None, 0, *[0] * len(own)))(self.system, self.r, *own)
        if not self.system.is_batch:
            return results
        return jax.tree.map(lambda x: x.reshape(self.n_walkers, *x.shape[2:]), results)

    def log_abs(self, params: Params, system: System, r: Array) -> Array:
        """Zero at an empty place in a batch, which so stays out of the curvature."""
        log_abs = self._apply(params, system, "__call__", r)[1]
        return log_abs if system.share is None else log_abs * (system.share > 0)

    @Phase.GRADIENT.scope()
    def gradient(self, weights: Array) -> Params:
        """sum_b weights_b O_b and the gradient of any penalty, by back-propagation."""
        if self.penalty_weights is not None:
            return self._penalised_gradient(weights, self.penalty_weights)

        def loss(params: Params, r: Array, weights: Array) -> Array:
            log_abs = dataclasses.replace(self, r=r).each(functools.partial(self.log_abs, params))
            return jnp.sum(weights.ravel() * log_abs)

        by_walker = weights.reshape(self.r.shape[:-2])
        return summed_value_and_grad(loss, self.params, self.r, by_walker)[1]

    def _penalised_gradient(self, weights: Array, penalty_weights: Array) -> Params:
        """Layers that see the electrons take their long sums by `summed_outer`."""
        system, _ = self.one_walker
        molecular = find_sites(lambda system: self._apply(self.params, system, "prepare"), system)
        sites = {path: outputs for path, outputs in self.sites.items() if path not in molecular}
        zeros = jax.tree.map(lambda x: jnp.zeros((self.n_walkers, *x.shape), x.dtype), sites)

        def loss(params: Params, zeros: ByCall) -> tuple[Array, ByCall]:
            def one_walker(system: System, r: Array, zeros: ByCall) -> tuple[tuple, ByCall]:
                with perturbed_layers(zeros) as calls:
                    terms = self._apply(params, system, "penalised", r)
                return terms, jax.tree.map(lambda call: call.joined_inputs, calls)

            (log_abs, penalty), inputs = self.each(one_walker, zeros)
            return jnp.sum(weights * log_abs + penalty_weights * penalty), inputs

        (gradient, deltas), inputs = jax.grad(loss, (0, 1), has_aux=True)(self.params, zeros)
        with self._products():
            sums = jax.tree.map(summed_outer, inputs, deltas)
        kernels = {(*path, "kernel"): sum(by_call) for path, by_call in sums.items()}
        return unflatten_dict(flatten_dict(gradient) | kernels)

    @Part.INTERACTION.scope()
    def _apply(self, params: Params, system: System, method: str, *r: Array) -> Any:
        mode = dataclasses.replace(self.precision.differentiated, half_records=self.half_records)
        with self._products(), mode.scope():
            return self.ansatz.apply({"params": params}, system, *r, method=method)

    def _products(self) -> contextlib.AbstractContextManager:
        """Plain ones on the master weights, which TF32 rounds just as float16 does."""
        coarse = self.precision.has_coarse_scores
        return jax.default_matmul_precision("tensorfloat32") if coarse else contextlib.nullcontext()

    @functools.cached_property
    def sites(self) -> Sites:
        """The model's dense layers, found by tracing it, with the output of each of their calls."""
        return find_sites(functools.partial(self.log_abs, self.params), *self.one_walker)

    def factored_shapes(self) -> tuple[dict[Path, DenseRecord], dict[Path, Array]]:
        """Arrays like those of `factored`, at a fraction of the tracing."""
        flat = flatten_dict(self.params)

        def one_walker(system: System, r: Array) -> dict[Path, DenseRecord]:
            with perturbed_layers(jax.tree.map(jnp.zeros_like, self.sites)) as calls:
                self.log_abs(self.params, system, r)
            return {
                path: _record(_inputs(own, (*path, "bias") in flat), [x.output for x in own])
                for path, own in calls.items()
            }

        others = {path: x for path, x in flat.items() if path[:-1] not in self.sites}
        shapes = jax.eval_shape(one_walker, *self.one_walker), others
        return jax.tree.map(lambda x: jnp.zeros((self.n_walkers, *x.shape), x.dtype), shapes)

    @Phase.GRADIENT.scope()
    def factored(self) -> tuple[dict[Path, DenseRecord], dict[Path, Array]]:
        """Each dense layer's record, and the scores (walkers, *shape) of all other parameters."""
        flat = flatten_dict(self.params)
        others = {path: x for path, x in flat.items() if path[:-1] not in self.sites}
        zeros = jax.tree.map(jnp.zeros_like, self.sites)
        # The layers that prepare a molecule are not made for float16.
        may_halve = self.precision.mode == "mixed" and not isinstance(self.ansatz, Prepared)
        in_half = may_halve and self.precision.differentiated.fused_gradients
        log_abs = dataclasses.replace(self, half_records=in_half).log_abs

        def perturbed(
            zeros: ByCall, others: dict[Path, Array], system: System, r: Array
        ) -> tuple[Array, dict[Path, tuple[Array, Array]]]:
            with perturbed_layers(zeros) as calls:
                value = log_abs(unflatten_dict(flat | others), system, r)
            return value, {path: _inputs(c, (*path, "bias") in flat) for path, c in calls.items()}

        def one_walker(
            system: System, r: Array
        ) -> tuple[dict[Path, DenseRecord], dict[Path, Array]]:
            backward = jax.grad(perturbed, (0, 1), has_aux=True)
            (deltas, scores), seen = backward(zeros, others, system, r)
            return {path: _record(x, deltas[path]) for path, x in seen.items()}, scores

        return self.each(one_walker)


def _record(seen: tuple[Array, Array], deltas: list[Array]) -> DenseRecord:
    joined = jnp.concatenate([delta.ravel() for delta in deltas])
    return DenseRecord(*seen, joined.reshape(len(seen[0]), -1))


def _inputs(calls: list[DenseCall], has_bias: bool) -> tuple[Array, Array]:
    """A layer's inputs and shared inputs. Repeated calls count as further positions."""
    inputs, shared = calls[0].inputs, calls[0].shared
    if len(calls) > 1:
        inputs, shared = jnp.concatenate([call.joined_inputs for call in calls]), shared[:0]
    return inputs, jnp.pad(shared, (0, int(has_bias)), constant_values=1)
