"""FermiNet's tanh layers, and its stream of them on pairs."""

import functools
from collections.abc import Sequence

from nnvmc.layers.dense import Dense
from nnvmc.ops import Value, arithmetic, pair_stream


def with_residual(layer: Dense, x: Value, *others: Value, shared: Value | None = None) -> Value:
    """`layer`, with `x` as its residual if the widths agree."""
    if x.shape[-1] != layer.features:
        return layer(x, *others, shared=shared)
    return layer(x, *others, shared=shared, residual=x, scale=pair_stream.RESIDUAL_SCALE)


def pair_means(layers: Sequence[Dense], pairs: Value, channels: Sequence[slice]) -> list[Value]:
    """`ops.pair_stream.means_after_each`, for tanh layers with a bias, each `with_residual`."""
    if arithmetic.current().fused:
        widths = [pairs.shape[-1], *(layer.features for layer in layers)]
        weights = [x.prepared(n, pairs.dtype) for x, n in zip(layers, widths, strict=False)]
        if pair_stream.has_kernel(weights, pairs):
            return pair_stream.fused_means(weights, pairs, channels)
    steps = [functools.partial(with_residual, layer) for layer in layers]
    return pair_stream.means_after_each(steps, pairs, channels)
