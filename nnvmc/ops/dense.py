"""A dense layer together with what follows it, so that one kernel can do it all."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.ops import arithmetic, fusion, linear
from nnvmc.ops.jet import Jet, Support, Value
from nnvmc.ops.pointwise import tanh
from nnvmc.ops.products import Halves, is_input_layer, product
from nnvmc.runtime.labels import Algorithm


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
        operands = weights, bias, inputs, shared, residual
        mode = arithmetic.current()
        is_half = mode.half_tangents if isinstance(inputs[0], Jet) else mode.products == "half"
        if not (mode.fused and (self.halves or (is_half and weights.dtype == jnp.float16))):
            return self._twin(*operands)
        if self.rows and not _can_read_rows(inputs, self.rows):
            sliced = [x[self.rows] for x in inputs]
            return dataclasses.replace(self, rows=None)(weights, bias, sliced, shared, residual)
        if reason := _obstacle(inputs, shared, residual, weights.shape[1], self.rows):
            fusion.note_fallback("a dense layer", reason)
            return self._twin(*operands)
        # The split kernel takes the tangents one by one, and an activation's Laplacian needs all.
        has_tanh = not (self.halves and isinstance(inputs[0], Jet))
        if self.activation is None or (self.activation is tanh and has_tanh):
            twin = dataclasses.replace(self, tap=lambda y: y)._twin
            if self.halves:
                return fusion.fused(
                    self._split_kernel, lambda _, *x: twin(*x), self.halves, *operands
                )
            return fusion.fused(self._kernel, twin, *operands)
        affine = dataclasses.replace(self, activation=None, scale=1.0)
        return self._finish(affine(weights, bias, inputs, shared, None), residual)

    def _twin(
        self,
        weights: Array,
        bias: Array | None,
        inputs: Sequence[Value],
        shared: Value | None,
        residual: Value | None,
    ) -> Value:
        inputs = [x[self.rows] for x in inputs] if self.rows else inputs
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
        y = y if residual is None else residual + y
        y = y if self.scale == 1 else y * self.scale
        return y.narrowed() if isinstance(y, Jet) else y

    @Algorithm.GEMM.scope()
    def _kernel(
        self,
        weights: Array,
        bias: Array | None,
        inputs: Sequence[Value],
        shared: Value | None,
        residual: Value | None,
    ) -> Value:
        from nnvmc.kernels import dense
        from nnvmc.kernels.call import call

        support, parts = None, fusion.narrow_parts
        if isinstance(inputs[0], Jet):
            support = _support(inputs, shared, residual)
            inputs, residual = jax.tree.map(lambda x: _readable(x, support), (inputs, residual))
            shared = jax.tree.map(Jet.dense, shared)
            if is_input_layer(jax.tree.leaves((inputs, shared))):
                parts = fusion.parts
        pooled = None
        if shared is not None:
            operands = parts(shared), None, None, None
            below = sum(x.shape[-1] for x in inputs)
            pooled = call(dense.launch, (weights, None), operands, first_weight=below)
        first, second = (*map(parts, inputs), None)[:2]
        arrays = call(
            dense.launch,
            (weights, bias),
            (first, second, pooled, jax.tree.map(fusion.narrow_parts, residual)),
            can_stack=True,
            positions=self.rows and range(inputs[0].shape[0])[self.rows],
            tanh=bool(self.activation),
            scale=self.scale,
            multiplicity=support.multiplicity if support else 1,
        )
        return fusion.assemble(arrays, support)

    @Algorithm.GEMM.scope()
    def _split_kernel(
        self,
        halves: Halves,
        weights: Array,
        bias: Array | None,
        inputs: Sequence[Value],
        shared: Value | None,
        residual: Value | None,
    ) -> Value:
        from nnvmc.kernels import split_dense
        from nnvmc.kernels.call import call

        operands, support = (*(*inputs, None)[:2], shared, residual), None
        if isinstance(inputs[0], Jet):
            support = _support(inputs, shared, residual)
            operands = jax.tree.map(lambda x: x if x.support == support else x.dense(), operands)

        def part(i: int) -> Array:
            launch = functools.partial(call, split_dense.launch, is_batch=i == 1)
            first, second, pooled, added = jax.tree.map(lambda x: fusion.parts(x)[i], operands)
            if pooled is not None:
                below = sum(x.shape[-1] for x in inputs)
                pooled = launch(
                    (tuple(halves), None), (pooled, None, None, None), first_weight=below
                )
            return launch(
                (tuple(halves), None if i else bias),
                (first, second, pooled, added),
                positions=self.rows and range(inputs[0].shape[0])[self.rows],
                tanh=bool(self.activation),
                scale=self.scale,
            )

        return fusion.assemble(tuple(map(part, range(3 if support else 1))), support)


def _support(inputs: Sequence[Value], shared: Value | None, residual: Value | None) -> Support:
    """That of a layer's result, where all are jets."""
    first, *others = {x.support for x in jax.tree.leaves((inputs, residual))}
    return first if shared is None and not others else Support(first.n_electrons)


def _obstacle(
    inputs: Sequence[Value],
    shared: Value | None,
    residual: Value | None,
    features: int,
    rows: slice | None,
) -> str | None:
    from nnvmc.kernels.dense import WIDEST_INPUTS
    from nnvmc.kernels.launch import tile_size

    operands = [x for x in (*inputs, shared, residual) if x is not None]
    positions = inputs[0].shape[:-1]
    if len({isinstance(x, Jet) for x in operands}) > 1 or len(inputs) > 2:
        return "it has more than two inputs, or a constant one"
    if (
        any(x.dtype != jnp.float32 or 0 in x.shape for x in operands)
        or any(isinstance(x, Jet) and x.ndim == x.support.rank for x in inputs)
        or any(x.shape[:-1] != positions for x in inputs)
        or (shared is not None and shared.ndim != 1)
        or (residual is not None and (rows or residual.shape != (*positions, features)))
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
