"""Each walker's gradient of a dense layer, centred and in float16. See `optim.score_matrix`."""

import jax.numpy as jnp
import triton
import triton.language as tl

from nnvmc.kernels.launch import Launch, Shape, tile_size, tiles


@triton.jit
def score_rows_kernel(
    mean: tl.tensor, inputs: tl.tensor, deltas: tl.tensor, out: tl.tensor, C: tl.constexpr
) -> None:
    walker, tile = (tl.program_id(0) // C.TILES).to(tl.int64), tl.program_id(0) % C.TILES
    i = tile // C.ACROSS * C.ROW_TILE + tl.arange(0, C.ROW_TILE)[:, None]
    j = tile % C.ACROSS * C.COLUMN_TILE + tl.arange(0, C.COLUMN_TILE)[None, :]
    inputs += walker * (C.POSITIONS * C.FAN_IN)
    deltas += walker * (C.POSITIONS * C.FEATURES)
    places, inside = i * C.FEATURES + j, (i < C.FAN_IN) & (j < C.FEATURES)
    total = -tl.load(mean + places, inside, 0.0)
    for start in tl.range(0, C.POSITIONS, 16, num_stages=3):
        t = start + tl.arange(0, 16)
        across, down = t[None, :], t[:, None]
        x = tl.load(inputs + across * C.FAN_IN + i, (across < C.POSITIONS) & (i < C.FAN_IN), 0.0)
        d = tl.load(deltas + down * C.FEATURES + j, (down < C.POSITIONS) & (j < C.FEATURES), 0.0)
        total = tl.dot(x, d, total, input_precision="tf32x3")
    tl.store(out + walker * (C.FAN_IN * C.FEATURES) + places, total, inside)


def launch(mean: Shape, inputs: Shape, deltas: Shape) -> Launch:
    """inputs^T deltas - mean, from (positions, fan_in) and (positions, features)."""
    (walkers, positions, fan_in), features = inputs.shape, deltas.shape[-1]
    rows, columns = min(tile_size(fan_in), 32), min(tile_size(features), 64)
    count = tiles(fan_in, rows) * tiles(features, columns)
    constants = {
        "POSITIONS": positions,
        "FAN_IN": fan_in,
        "FEATURES": features,
        "ROW_TILE": rows,
        "COLUMN_TILE": columns,
        "ACROSS": tiles(features, columns),
        "TILES": count,
    }
    out = Shape((walkers, fan_in, features), jnp.float16)
    return Launch(score_rows_kernel, out, walkers * count, 2, 2 * positions * out.size, constants)
