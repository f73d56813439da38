"""FermiNet's pair stream: layers on each pair of electrons, and means over the senders."""

import functools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp

from nnvmc.ops import arithmetic, fusion, linear
from nnvmc.ops.dense import DenseOp, Weights
from nnvmc.ops.jet import Jet, Support, Value
from nnvmc.ops.pointwise import tanh
from nnvmc.runtime.labels import Algorithm

RESIDUAL_SCALE = math.sqrt(0.5)


def means_after_each(
    layers: Sequence[Callable[[Value], Value]], pairs: Value, channels: Sequence[slice]
) -> list[Value]:
    """Of `pairs` (receivers, senders, width), and of each layer's result in turn.

    Each is (receivers, channels * width): the means over each channel of senders, side by side.
    """
    stream = [pairs]
    for layer in layers:
        stream.append(layer(stream[-1]))
    return [
        linear.concatenate([linear.mean(x[:, rows], 1) for rows in channels], -1) for x in stream
    ]


def has_kernel(layers: Sequence[Weights], pairs: Value) -> bool:
    mode = arithmetic.current()
    if not (mode.fused and layers) or pairs.dtype != jnp.float32:
        return False
    from nnvmc.kernels.pair_stream import MOST_LAYERS, WIDEST

    in_half, widths = mode.products == "half", [x.matrix.shape[1] for x in layers]
    if isinstance(pairs, Jet):
        in_half, everyone = mode.half_tangents, range(pairs.support.n_electrons)
        if pairs.support.axes != (everyone,) * 2 or len({*widths}) > 1 or pairs.shape[-1] in widths:
            return False
    is_small = len(layers) <= MOST_LAYERS and max(pairs.shape[-1], *widths) <= WIDEST
    return is_small and all(x.suit_a_kernel(in_half) for x in layers)


def fused_means(layers: Sequence[Weights], pairs: Value, channels: Sequence[slice]) -> list[Value]:
    """`means_after_each` for tanh layers with a bias, and a residual where the widths agree."""
    kernel, twin = (functools.partial(f, channels) for f in (_kernel, _twin))
    return fusion.fused(kernel, twin, layers, pairs)


def _twin(channels: Sequence[slice], layers: Sequence[Weights], pairs: Value) -> list[Value]:
    def apply(weights: Weights, x: Value) -> Value:
        is_square = x.shape[-1] == weights.matrix.shape[1]
        op = DenseOp(tanh, RESIDUAL_SCALE if is_square else 1.0, lambda y: y)
        return op(weights.matrix, weights.bias, [x], None, x if is_square else None)

    return means_after_each([functools.partial(apply, x) for x in layers], pairs, channels)


@Algorithm.GEMM.scope()
def _kernel(channels: Sequence[slice], layers: Sequence[Weights], pairs: Value) -> list[Value]:
    from nnvmc.kernels import pair_stream, pair_stream_jets
    from nnvmc.kernels.call import call

    weights = tuple(tuple(x.halves or [x.matrix]) for x in layers), tuple(x.bias for x in layers)
    boundary = len(range(pairs.shape[1])[channels[0]])
    run = functools.partial(call, weights=weights, boundary=boundary, scale=RESIDUAL_SCALE)
    if not isinstance(pairs, Jet):
        return [x.astype(pairs.dtype) for x in run(pair_stream.launch, operands=(pairs,))]
    jets = run(pair_stream_jets.launch, operands=(fusion.parts(pairs),))
    support = Support(pairs.support.n_electrons)
    return means_after_each([], pairs, channels) + [fusion.assemble(x, support) for x in jets]
