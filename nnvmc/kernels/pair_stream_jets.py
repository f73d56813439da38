"""`kernels.pair_stream` for a jet of pairs, whose means have all 3N tangents.

The sums of all layers would not fit in the registers. So a program keeps those of one, and computes
the layers before it anew.
"""

import triton
import triton.language as tl

from nnvmc.kernels import pair_stream
from nnvmc.kernels.dense_jets import tanh_and_slope
from nnvmc.kernels.halves import times, times_at_any_size
from nnvmc.kernels.launch import Launch, Shape, Shapes
from nnvmc.kernels.pair_stream import held_layers, senders_of, zeros
from nnvmc.kernels.tiles import load, row_range, tangent_rows


@triton.jit
def _layer(x: tl.tuple, layer: tl.tuple, KIND: tl.constexpr) -> tl.tuple:
    """tanh(x W + b). A pair's jet is its value, its three tangents and its Laplacian."""
    w, bias = layer
    y, slope = tanh_and_slope(times(x[0], w, False) + bias)
    jet: tl.tuple = (y,)
    squares = tl.zeros_like(y)
    for axis in tl.static_range(1, 4):
        dy = times(x[axis].to(KIND), w, False)
        jet += (slope * dy,)
        squares += dy * dy
    jet += (slope * (times_at_any_size(x[4], w, False) - 4 * y * squares),)
    return jet


@triton.jit
def _last_jet(
    x: tl.tuple, layers: tl.tuple, last: tl.tensor, KIND: tl.constexpr, C: tl.constexpr
) -> tl.tuple:
    x = _layer(x, layers[0], tl.float32)
    for k in tl.static_range(1, len(layers)):
        if k <= last:
            y = _layer(x, layers[k], KIND)
            joined: tl.tuple = ()
            for part in tl.static_range(5):
                joined += (C.SCALE * (x[part] + y[part]),)
            x = joined
    return x


@triton.jit
def _pair(jet: tl.tuple, rows: tl.tensor, sender: tl.tensor, C: tl.constexpr) -> tl.tuple:
    features, pairs = tl.arange(0, C.TILES[0]), rows * C.SENDERS + sender
    x: tl.tuple = (load(jet[0], pairs, features, C.WIDTHS[0]),)
    for axis in tl.static_range(3):
        places = tangent_rows(rows, axis, C.SENDERS, 3) * C.SENDERS + sender
        x += (load(jet[1], places, features, C.WIDTHS[0]).to(tl.float32),)
    x += (load(jet[2], pairs, features, C.WIDTHS[0]),)
    return x


@triton.jit
def _store(
    out: tl.tensor,
    rows: tl.tensor,
    channel: tl.tensor,
    x: tl.tensor,
    mask: tl.tensor,
    C: tl.constexpr,
) -> None:
    features = tl.arange(0, C.TILES[1])[None, :]
    places = (rows[:, None] * C.CHANNELS + channel) * C.WIDTHS[1] + features
    tl.store(out + places, x, mask & (features < C.WIDTHS[1]))


@triton.jit
def pair_stream_jets_kernel(
    weights: tl.tuple, biases: tl.tuple, pairs: tl.tuple, results: tl.tuple, C: tl.constexpr
) -> None:
    N: tl.constexpr = C.SENDERS
    # The longest programs start first.
    last, program = len(results) - 1 - tl.program_id(0) // C.PROGRAMS, tl.program_id(0) % C.PROGRAMS
    values, tangents, laplacians = results[0]
    for k in tl.static_range(1, len(results)):
        values = tl.where(last == k, results[k][0], values)
        tangents = tl.where(last == k, results[k][1], tangents)
        laplacians = tl.where(last == k, results[k][2], laplacians)
    channel = program % C.CHANNELS
    rows = row_range(program // C.CHANNELS * C.ROW_TILE, C.ROW_TILE, C.ROWS)
    receivers, layers = rows.to(tl.int32) % N, held_layers(weights, biases, C)
    sums = (zeros(C.ROW_TILE, C.TILES[1]),) * 5

    for step in range(C.LONGEST):
        sender, share = senders_of(channel, step, C)
        x = _last_jet(_pair(pairs, rows, sender, C), layers, last, tangents.dtype.element_ty, C)
        shares = tl.where((receivers != sender)[:, None], share, 0.0)
        grown: tl.tuple = (sums[0] + share * x[0],)
        for axis in tl.static_range(3):
            # A pair moves with its receiver, and against its sender.
            moved = shares * x[1 + axis]
            grown += (sums[1 + axis] + moved,)
            places, is_new = tangent_rows(rows, 3 * sender + axis, N, 3 * N), shares > 0
            _store(tangents, places, channel, -moved, is_new, C)
            if C.CHANNELS > 1:
                _store(tangents, places, 1 - channel, 0.0, is_new, C)
        grown += (sums[4] + share * x[4],)
        sums = grown

    _store(values, rows, channel, sums[0], True, C)
    _store(laplacians, rows, channel, sums[4], True, C)
    for axis in tl.static_range(3):
        places = tangent_rows(rows, 3 * receivers + axis, N, 3 * N)
        _store(tangents, places, channel, sums[1 + axis], True, C)


def launch(
    weights: tuple[Shapes, ...], biases: Shapes, pairs: Shapes, *, boundary: int, scale: float
) -> Launch:
    """The means after each layer. All are equally wide, and all but the first are residual."""
    arrays = pair_stream.launch(weights, biases, pairs[0], boundary=boundary, scale=scale)
    (walkers, n, _, _), mean = pairs[0].shape, pair_stream.means(weights, pairs[0], boundary)[-1]
    value = Shape(mean.shape, pairs[0].dtype)
    outputs = ((value, mean.update(shape=(walkers, 3 * n, *mean.shape[1:])), value),) * len(weights)
    constants = {**arrays.constants, "PROGRAMS": arrays.programs}
    programs = len(weights) * arrays.programs
    return Launch(pair_stream_jets_kernel, outputs, programs, 1, 5 * arrays.flops, constants)
