"""Several affine maps of one jet, for which its tangents are read once."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from nnvmc.ops import arithmetic, fusion
from nnvmc.ops.dense import DenseOp, Weights
from nnvmc.ops.jet import Jet, Value
from nnvmc.ops.products import is_input_layer
from nnvmc.runtime.labels import Algorithm


def has_kernel(layers: Sequence[Weights], x: Value) -> bool:
    mode = arithmetic.current()
    if not (mode.fused and isinstance(x, Jet) and x.dtype == jnp.float32 and x.ndim == 2):
        return False
    from nnvmc.kernels.dense import WIDEST_INPUTS
    from nnvmc.kernels.dense_jets import WIDEST_TILE

    (fan_in, features), *others = {layer.matrix.shape for layer in layers}
    fits = not others and fan_in <= WIDEST_INPUTS and features % WIDEST_TILE == 0
    return fits and x.support.rank < 2 and all(w.suit_a_kernel(mode.half_tangents) for w in layers)


def fused_projections(layers: Sequence[Weights], x: Value) -> list[Value]:
    return fusion.fused(_kernel, _twin, layers, x)


def _twin(layers: Sequence[Weights], x: Jet) -> list[Value]:
    affine = DenseOp(None, 1.0, lambda y: y)
    return [affine(layer.matrix, layer.bias, [x], None, None) for layer in layers]


@Algorithm.GEMM.scope()
def _kernel(layers: Sequence[Weights], x: Jet) -> list[Value]:
    from nnvmc.kernels import dense_jets
    from nnvmc.kernels.call import call

    zeros = jnp.zeros(layers[0].matrix.shape[1], x.dtype)
    each = [(tuple(w.halves or [w.matrix]), zeros if w.bias is None else w.bias) for w in layers]
    joined = jax.tree.map(lambda *parts: jnp.concatenate(parts, -1), *each)
    operand = fusion.parts(x) if is_input_layer([x]) else fusion.narrow_parts(x)
    results = call(dense_jets.launch, joined, (operand, None, None, None), results=len(layers))
    return [fusion.assemble(arrays, x.support) for arrays in results]
