"""Layers on each pair of electrons, and the means after each, on arrays. See `ops.pair_stream`.

A program takes some receivers and one channel of senders, through which it walks. A pair's features
go from layer to layer in registers, and only the means reach memory.
"""

import triton
import triton.language as tl

from nnvmc.kernels.dense import fast_tanh
from nnvmc.kernels.halves import times
from nnvmc.kernels.launch import Launch, Shape, Shapes, tile_size, tiles
from nnvmc.kernels.tiles import load, row_range

WIDEST = 32
MOST_LAYERS = 4
_ROWS = 16


@triton.jit
def zeros(ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.zeros((ROWS, COLUMNS), tl.float32)


@triton.jit
def _held(weights: tl.tuple, LAYER: tl.constexpr, C: tl.constexpr) -> tl.tuple:
    inputs = tl.minimum(tl.arange(0, C.TILES[LAYER]), C.WIDTHS[LAYER] - 1)  # the rest meet zeros
    columns = tl.arange(0, C.TILES[LAYER + 1])
    held: tl.tuple = (load(weights[0], inputs, columns, C.WIDTHS[LAYER + 1]),)
    if len(weights) > 1:
        units = tl.load(weights[2] + columns, columns < C.WIDTHS[LAYER + 1], 0.0)
        held += load(weights[1], inputs, columns, C.WIDTHS[LAYER + 1]), units
    return held


@triton.jit
def held_layers(weights: tl.tuple, biases: tl.tuple, C: tl.constexpr) -> tl.tuple:
    """Each one's weights, as `halves.times` takes them, and its bias."""
    layers: tl.tuple = ()
    for k in tl.static_range(len(weights)):
        columns = tl.arange(0, C.TILES[k + 1])
        bias = tl.load(biases[k] + columns, columns < C.WIDTHS[k + 1], 0.0)
        layers += ((_held(weights[k], k, C), bias[None, :]),)
    return layers


@triton.jit
def senders_of(channel: tl.tensor, step: tl.tensor, C: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """A channel's sender, and its share in the mean. Beyond its last, the share is zero."""
    size = tl.where(channel == 0, C.BOUNDARY, C.SENDERS - C.BOUNDARY)
    share = tl.where(channel == 0, 1 / C.BOUNDARY, 1 / max(C.SENDERS - C.BOUNDARY, 1))
    return channel * C.BOUNDARY + tl.minimum(step, size - 1), tl.where(step < size, share, 0.0)


@triton.jit
def pair_stream_kernel(
    weights: tl.tuple, biases: tl.tuple, pairs: tl.tensor, out: tl.tuple, C: tl.constexpr
) -> None:
    channel = tl.program_id(0) % C.CHANNELS
    rows = row_range(tl.program_id(0) // C.CHANNELS * C.ROW_TILE, C.ROW_TILE, C.ROWS)
    layers = held_layers(weights, biases, C)
    sums: tl.tuple = ()
    for k in tl.static_range(len(out)):
        sums += (zeros(C.ROW_TILE, C.TILES[k]),)

    for step in tl.range(C.LONGEST, num_stages=2):
        sender, share = senders_of(channel, step, C)
        x = load(pairs, rows * C.SENDERS + sender, tl.arange(0, C.TILES[0]), C.WIDTHS[0])
        grown: tl.tuple = (sums[0] + share * x,)
        for k in tl.static_range(len(layers)):
            y = fast_tanh(times(x.to(out[0].dtype.element_ty), layers[k][0], False) + layers[k][1])
            x = C.SCALE * (x + y) if C.WIDTHS[k] == C.WIDTHS[k + 1] else y
            grown += (sums[k + 1] + share * x,)
        sums = grown

    for k in tl.static_range(len(out)):
        features = tl.arange(0, C.TILES[k])[None, :]
        places = (rows[:, None] * C.CHANNELS + channel) * C.WIDTHS[k] + features
        tl.store(out[k] + places, sums[k], features < C.WIDTHS[k])


def launch(
    weights: tuple[Shapes, ...], biases: Shapes, pairs: Shape, *, boundary: int, scale: float
) -> Launch:
    """The first channel of senders ends at `boundary`, and any second one takes the rest.

    Each of `weights` is one float16 matrix, which gives float16 means, or `ops.products.Halves`.
    """
    walkers, receivers, senders, width = pairs.shape
    widths = width, *(bias.shape[0] for bias in biases)
    channels = 1 + (boundary < senders)
    constants = {
        "ROWS": walkers * receivers,
        "SENDERS": senders,
        "BOUNDARY": boundary,
        "LONGEST": max(boundary, senders - boundary),
        "CHANNELS": channels,
        "WIDTHS": widths,
        "TILES": tuple(map(tile_size, widths)),
        "SCALE": scale,
        "ROW_TILE": _ROWS,
    }
    flops = pairs.size // width * sum(2 * w[0].size + 5 * w[0].shape[1] for w in weights)
    programs = channels * tiles(walkers * receivers, _ROWS)
    return Launch(
        pair_stream_kernel, means(weights, pairs, boundary), programs, 1, flops, constants
    )


def means(weights: tuple[Shapes, ...], pairs: Shape, boundary: int) -> Shapes:
    *rows, senders, width = pairs.shape
    channels, widths = 1 + (boundary < senders), (width, *(w[0].shape[1] for w in weights))
    return tuple(Shape((*rows, channels * x), weights[0][-1].dtype) for x in widths)
