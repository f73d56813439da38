"""A dense layer together with what follows it, so that one kernel can do it all."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.kernels.ptx import DoesNotFit
from nnvmc.ops import arithmetic, fusion, linear
from nnvmc.ops.arithmetic import Arithmetic
from nnvmc.ops.jet import Jet, Support, Value
from nnvmc.ops.pointwise import silu, tanh
from nnvmc.ops.products import Halves, fairly_to_half, is_input_layer, product
from nnvmc.runtime.labels import Algorithm


class Weights(NamedTuple):
    """A layer's parameters, as the precision mode has prepared them."""

    matrix: Array
    bias: Array | None
    halves: Halves | None

    def suit_a_kernel(self, in_half: bool) -> bool:
        return bool(self.halves) or (in_half and self.matrix.dtype == jnp.float16)


class _Operands(NamedTuple):
    weights: Array
    bias: Array | None
    inputs: Sequence[Value]
    shared: Value | None
    residual: Value | None

    @property
    def support(self) -> Support | None:
        """That of the result, if it is a jet."""
        if not isinstance(self.inputs[0], Jet):
            return None
        first, *others = {x.support for x in jax.tree.leaves((self.inputs, self.residual))}
        return first if self.shared is None and not others else Support(first.n_electrons)


@dataclasses.dataclass(frozen=True)
class DenseOp:
    """scale * (activation([inputs...; shared] W + b) + residual).

    The twin passes the activation's argument through `tap`, which is how KFAC gets to see it.
    """

    activation: Callable[[Value], Value] | None
    scale: float
    tap: Callable[[Value], Value]
    rows: slice | None = None  # of the inputs, to which the layer is applied
    halves: Halves | None = None  # of float32 weights, without which cuBLAS multiplies those

    def __call__(
        self,
        weights: Array,
        bias: Array | None,
        inputs: Sequence[Value],
        shared: Value | None,
        residual: Value | None,
    ) -> Value:
        x, mode = _Operands(weights, bias, inputs, shared, residual), arithmetic.current()
        can_activate = self.activation in (None, tanh, silu)
        can_read = not self.rows or _can_read_rows(inputs, self.rows)
        if mode.half_records and can_activate and can_read and not _obstacle(x, self.rows):
            return self._recorded(x)
        is_half = mode.half_tangents or (mode.products == "half" and not isinstance(inputs[0], Jet))
        if not (mode.fused and Weights(weights, bias, self.halves).suit_a_kernel(is_half)):
            return self._twin(x)
        if not can_read:
            whole = dataclasses.replace(self, rows=None)
            return whole(*x._replace(inputs=self._picked(inputs)))
        if reason := _obstacle(x, self.rows):
            fusion.note_fallback("a dense layer", reason)
            return self._twin(x)
        if can_activate:
            untapped = dataclasses.replace(self, tap=lambda y: y)
            return fusion.fused(self._kernel, lambda _, x: untapped._twin(x), self.halves, x)
        affine = dataclasses.replace(self, activation=None, scale=1.0)
        return self._finish(affine(*x._replace(residual=None)), residual)

    def _picked(self, inputs: Sequence[Value]) -> Sequence[Value]:
        return [x[self.rows] for x in inputs] if self.rows else inputs

    def _twin(self, operands: _Operands) -> Value:
        weights, bias, inputs, shared, residual = operands
        inputs = self._picked(inputs)
        # Jets stay apart: joining them would copy their tangents and lose their sparsity.
        if not any(isinstance(x, Jet) for x in inputs):
            inputs = (linear.concatenate(inputs, -1),)
        terms, start = [], 0
        for x in inputs if shared is None else (*inputs, shared):
            terms.append(product(x, weights[start : start + x.shape[-1]]))
            start += x.shape[-1]
        y = sum(terms[1:], terms[0])
        return self._finish(self.tap(y if bias is None else y + bias), residual)

    def _finish(self, y: Value, residual: Value | None) -> Value:
        y = self.activation(y) if self.activation else y
        total = y if residual is None else residual + y
        total = total if self.scale == 1 else total * self.scale
        if not isinstance(total, Jet):
            return total
        if arithmetic.current().half_tangents and total is not y and self.scale == 1:
            return dataclasses.replace(total, tangents=fairly_to_half(total.widened().tangents))
        return total.narrowed()

    def _recorded(self, x: _Operands) -> Value:
        """The kernel's values with the twin's first derivatives. `tap` must not change a value."""
        fixed = jax.lax.stop_gradient(x._replace(weights=x.weights.astype(jnp.float16)))
        try:
            with Arithmetic("half").scope():
                y, *slopes = self._arrays(None, fixed, slopes=bool(self.activation))
        except DoesNotFit:
            return self._twin(x)
        linear = dataclasses.replace(self, activation=(lambda z: z * slopes[0]) if slopes else None)
        twin = linear._twin(x)
        return fusion.with_derivative_of(jnp.asarray(twin), y.astype(twin.dtype))

    def _kernel(self, halves: Halves | None, x: _Operands) -> Value:
        return fusion.assemble(self._arrays(halves, x), x.support)

    @Algorithm.GEMM.scope()
    def _arrays(self, halves: Halves | None, x: _Operands, slopes: bool = False) -> fusion.Parts:
        from nnvmc.kernels import dense, dense_jets
        from nnvmc.kernels.call import call

        weights, bias, inputs, shared, residual = x
        matrix, parts = tuple(halves or [weights]), fusion.narrow_parts
        if support := x.support:
            inputs, residual = jax.tree.map(lambda x: _readable(x, support), (inputs, residual))
            shared = jax.tree.map(Jet.dense, shared)
            if is_input_layer(jax.tree.leaves((inputs, shared))):
                parts = fusion.parts

        def pooled(x: Array) -> Array:
            below = sum(x.shape[-1] for x in inputs)
            return call(dense.launch, (matrix, None), (x, None, None, None), first_weight=below)[0]

        first, second = (*map(parts, inputs), None)[:2]
        common = None if shared is None else tuple(map(pooled, parts(shared)))
        operands = first, second, common, jax.tree.map(fusion.narrow_parts, residual)
        run = functools.partial(
            call,
            weights=(matrix, bias),
            can_stack=not halves,
            positions=self.rows and range(inputs[0].shape[0])[self.rows],
            tanh=self.activation is tanh,
            silu=self.activation is silu,
            scale=self.scale,
        )
        if support:
            return run(dense_jets.launch, operands=operands, multiplicity=support.multiplicity)[0]
        return run(dense.launch, operands=tuple(x and x[0] for x in operands), slopes=slopes)


def _obstacle(layer: _Operands, rows: slice | None) -> str | None:
    from nnvmc.kernels.dense import WIDEST_INPUTS
    from nnvmc.kernels.launch import tile_size

    weights, _, inputs, shared, residual = layer
    operands = [x for x in (*inputs, shared, residual) if x is not None]
    positions = inputs[0].shape[:-1]
    if len({isinstance(x, Jet) for x in operands}) > 1 or len(inputs) > 2:
        return "it has more than two inputs, or a constant one"
    if (
        any(x.dtype != jnp.float32 or 0 in x.shape for x in operands)
        or any(isinstance(x, Jet) and x.ndim == x.support.rank for x in inputs)
        or any(x.shape[:-1] != positions for x in inputs)
        or (shared is not None and shared.ndim != 1)
        or (residual is not None and (rows or residual.shape != (*positions, weights.shape[1])))
    ):
        return "its operands are not float32 features at the same positions"
    widths = sum(tile_size(x.shape[-1]) for x in inputs), 0 if shared is None else shared.shape[0]
    return f"its inputs are wider than {WIDEST_INPUTS}" if max(widths) > WIDEST_INPUTS else None


def _can_read_rows(inputs: Sequence[Value], rows: slice) -> bool:
    """Whether the kernel can pick the rows itself, which spares their copy."""
    is_sparse = any(isinstance(x, Jet) and x.support.rank for x in inputs)
    picked = range(inputs[0].shape[0])[rows]
    return inputs[0].ndim == 2 and not is_sparse and picked.step == 1 and len(picked) > 0


def _readable(x: Jet, support: Support | None) -> Jet:
    """The kernel expands one-electron tangents as it reads them, but no other sparse ones."""
    return x if x.support == support or (x.ndim == 2 and x.support.is_one_electron) else x.dense()
