"""Attention over electrons. A program takes one head of one walker, or of a few small ones.

It walks through the tangents with the Laplacian's sums in registers, so no tangent of the
attention weights reaches memory. Nor does a distance bias, which it computes from the positions.
Names are as in `nnvmc.ops.attention`.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from nnvmc.kernels import device
from nnvmc.kernels.launch import Launch, Shape, Shapes, Tiling, tile_size, tiles
from nnvmc.kernels.tiles import add

MOST_ELECTRONS = 64
WIDEST_HEAD = 64


class _Tile(NamedTuple):
    """A program's entries. Its rows are the electrons of GROUP walkers, from `first_walker` on."""

    first_walker: tl.tensor
    rows: tl.tensor
    within: tl.tensor  # each entry's place in its walker's array
    live: tl.tensor


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, total: tl.tensor, PRODUCTS: tl.constexpr) -> tl.tensor:
    if PRODUCTS == "half":
        return tl.dot(a.to(tl.float16), b.to(tl.float16), total)
    elif PRODUCTS == "halves":
        a_high, b_high = a.to(tl.float16), b.to(tl.float16)
        total = tl.dot(a_high, (b - b_high).to(tl.float16), total)
        total = tl.dot((a - a_high).to(tl.float16), b_high, total)
        return tl.dot(a_high, b_high, total)
    else:
        return tl.dot(a.to(tl.float32), b.to(tl.float32), total, input_precision=PRODUCTS)


@triton.jit
def own_tile(C: tl.constexpr) -> _Tile:
    rows, columns = tl.arange(0, C.ROW_TILE), tl.arange(0, C.COLUMN_TILE)[None, :]
    members, electrons = rows // C.ELECTRONS, (rows % C.ELECTRONS)[:, None]
    first_walker = (tl.program_id(0) // C.HEADS * C.GROUP).to(tl.int64)
    live = (members[:, None] < C.GROUP) & (first_walker + members[:, None] < C.WALKERS)
    if C.WIDTH < C.COLUMN_TILE:
        live &= columns < C.WIDTH
    within = (electrons * C.HEADS + tl.program_id(0) % C.HEADS) * C.WIDTH + columns
    return _Tile(first_walker, rows, within, live)


@triton.jit
def places_of(
    array: tl.tensor, tile: _Tile, t: tl.tensor, COUNT: tl.constexpr, C: tl.constexpr
) -> tl.tensor:
    """Those of slice `t`, in an array that has COUNT slices for each walker."""
    start, members = (tile.first_walker * COUNT + t) * C.STRIDE, tile.rows // C.ELECTRONS
    return array + start + (members[:, None] * (COUNT * C.STRIDE) + tile.within).to(tl.uint32)


@triton.jit
def load_values(array: tl.tensor, tile: _Tile, C: tl.constexpr) -> tl.tensor:
    return tl.load(places_of(array, tile, 0, 1, C), tile.live, 0.0)


@triton.jit
def store_values(array: tl.tensor, x: tl.tensor, tile: _Tile, C: tl.constexpr) -> None:
    tl.store(places_of(array, tile, 0, 1, C), x, tile.live)


@triton.jit
def _tangent(
    jet: tl.tuple, tile: _Tile, t: tl.tensor, SPARSE: tl.constexpr, C: tl.constexpr
) -> tl.tensor:
    if SPARSE:
        own = tile.live & ((tile.rows % C.ELECTRONS)[:, None] == t // 3)
        return tl.load(places_of(jet[1], tile, t % 3, 3, C), own, 0.0)
    else:
        return tl.load(places_of(jet[1], tile, t, C.TANGENTS, C), tile.live, 0.0)


@triton.jit
def softmax(s: tl.tensor, tile: _Tile, C: tl.constexpr) -> tl.tensor:
    """Over the electrons of each row's own walker."""
    members = tile.rows // C.ELECTRONS
    s = tl.where(members[:, None] == members[None, :], s, -float("inf"))
    p = tl.exp(s - tl.max(s, 1, keep_dims=True))
    return p / tl.sum(p, 1, keep_dims=True)


@triton.jit
def _separations(bias: tl.tuple, axis: tl.tensor) -> tl.tensor:
    """One component of r_i - r_j. `bias` holds each row's site, if it has one, and the slope."""
    x = tl.load(bias[0] + axis, bias[1], 0.0)
    return x[:, None] - x[None, :]


@triton.jit
def _bias(bias: tl.tuple, REACH: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The bias b(r_ij), b'/r_ij, and its Laplacian over both electrons."""
    is_real, slope = tl.load(bias[0] + 3, bias[1], 1.0) > 0, bias[2]
    x, y, z = _separations(bias, 0), _separations(bias, 1), _separations(bias, 2)
    squares = tl.where(is_real[:, None] & is_real[None, :], x * x + y * y + z * z, 0.0)
    inverse = tl.where(squares > 0, tl.rsqrt(squares), 0.0)
    r = squares * inverse
    step = tl.sigmoid(r - REACH)
    softplus = tl.maximum(r - REACH, 0.0) - tl.log(tl.maximum(step, 1 - step))
    radial = -(slope + step) * inverse
    laplacian = tl.where(squares > 0, 4 * radial - 2 * step * (1 - step), 0.0)
    return tl.where(is_real[None, :], -slope * r - softplus, -float("inf")), radial, laplacian


@triton.jit
def _own_logits(
    jets: tl.tuple, p: tl.tensor, bias: tl.tuple, axis: tl.tensor, tile: _Tile, C: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Along one axis, if q_i and k_i move with r_i alone: Q, K, and the axis's `curvature`.

    Electron e then moves p_ij by [i = e] Q_ij + K_ie ([j = e] - p_ij). The curvature lacks terms
    that are the same along a row, which cancel.
    """
    query, key, _, _ = jets
    is_diagonal, zeros = tile.rows[:, None] == tile.rows[None, :], tl.zeros_like(p)
    dq = tl.load(places_of(query[1], tile, axis, 3, C), tile.live, 0.0)
    dk = tl.load(places_of(key[1], tile, axis, 3, C), tile.live, 0.0)
    q, k = load_values(query[0], tile, C), load_values(key[0], tile, C)
    if bias is not None:
        d_bias = _bias(bias, C.REACH)[1] * _separations(bias, axis)
    a = C.SCALE * _dot(dq, k.T, zeros, C.TANGENT_PRODUCTS)
    b = C.SCALE * _dot(q, dk.T, zeros, C.TANGENT_PRODUCTS)
    if bias is not None:
        a, b = a + d_bias, b - d_bias
    a -= tl.sum(p * a, 1, keep_dims=True)
    own = tl.where(is_diagonal, b, 0.0)
    squares = a * (a + 2 * (own - tl.sum(p * own, 1, keep_dims=True))) + b * b * (1 - 2 * p)
    crossed = tl.where(is_diagonal, _dot(dq, dk.T, zeros, C.TANGENT_PRODUCTS), 0.0)
    return (p * a).to(dq.dtype), (p * b).to(dq.dtype), squares * (0.5 / C.SCALE) + crossed


@triton.jit
def _mix_tangent(
    factors: tl.tuple,
    gating: tl.tuple,
    crossed: tl.tensor,
    t: tl.tensor,
    tile: _Tile,
    C: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Tangent `t` of (p v) * opening, where opening = sigmoid(g), and `crossed` with its terms."""
    p, dp, v, dv = factors
    zeros = tl.zeros_like(crossed)
    crossed = add(_dot(dp, dv, zeros, C.TANGENT_PRODUCTS), crossed)
    tangent = _dot(dp, v, _dot(p, dv, zeros, C.TANGENT_PRODUCTS), C.TANGENT_PRODUCTS)
    if gating is not None:
        gate, attended, opening = gating
        dg = _tangent(gate, tile, t, C.SPARSE_GATE, C)
        d_log = (1 - opening) * dg
        crossed += d_log * (tangent + (0.5 - opening) * attended * dg)
        tangent = opening * (tangent + attended * d_log)
    return tangent, crossed


@triton.jit
def _one_electron_tangents(
    jets: tl.tuple, values: tl.tuple, bias: tl.tuple, gating: tl.tuple, tile: _Tile, C: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """`_dense_tangents`, if q_i and k_i move with r_i alone."""
    value, out, v, p = jets[2], jets[3], values[2], values[3]
    curvature, crossed = tl.zeros_like(p), tl.zeros(v.shape, tl.float32)
    for axis in range(3):
        by_query, by_key, terms = _own_logits(jets, p, bias, axis, tile, C)
        curvature += terms
        for mover in tl.range(C.ELECTRONS, num_stages=C.STAGES):
            t = 3 * mover + axis
            dv = _tangent(value, tile, t, C.SPARSE_VALUES, C)
            is_mover = (tile.rows % C.ELECTRONS == mover).to(by_key.dtype)
            pull = by_key * is_mover[None, :]
            dp = pull - tl.sum(pull, 1, keep_dims=True) * p.to(pull.dtype)
            dp += is_mover[:, None] * by_query
            tangent, crossed = _mix_tangent((p, dp, v, dv), gating, crossed, t, tile, C)
            tl.store(places_of(out[1], tile, t, C.TANGENTS, C), tangent, tile.live)
    return curvature, crossed


@triton.jit
def _dense_tangents(
    jets: tl.tuple, values: tl.tuple, bias: tl.tuple, gating: tl.tuple, tile: _Tile, C: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Store each tangent, and return the Laplacian's sums: curvature / (2 SCALE), crossed / 2."""
    query, key, value, out = jets
    q, k, v, p = values
    zeros = tl.zeros_like(p)
    curvature, crossed = zeros, tl.zeros(v.shape, tl.float32)
    # With a bias, axis by axis, so that only one component of its gradient is held.
    AXES: tl.constexpr = 1 if bias is None else 3
    for axis in range(AXES):
        if bias is not None:
            d_bias = _bias(bias, C.REACH)[1] * _separations(bias, axis) / C.SCALE
        for mover in tl.range(C.TANGENTS // AXES, num_stages=C.STAGES):
            t = AXES * mover + axis
            dq, dk = _tangent(query, tile, t, False, C), _tangent(key, tile, t, False, C)
            dv = _tangent(value, tile, t, C.SPARSE_VALUES, C)
            ds = _dot(q, dk.T, _dot(dq, k.T, zeros, C.TANGENT_PRODUCTS), C.TANGENT_PRODUCTS)
            if bias is not None:
                is_mover = (tile.rows % C.ELECTRONS == mover).to(tl.float32)
                ds = tl.fma(d_bias, is_mover[:, None] - is_mover[None, :], ds)
            d_log_p = C.SCALE * (ds - tl.sum(p * ds, 1, keep_dims=True))
            dp = p * d_log_p
            squares = d_log_p * d_log_p * (0.5 / C.SCALE)
            curvature = add(_dot(dq, dk.T, squares, C.TANGENT_PRODUCTS), curvature)
            tangent, crossed = _mix_tangent((p, dp, v, dv), gating, crossed, t, tile, C)
            tl.store(places_of(out[1], tile, t, C.TANGENTS, C), tangent, tile.live)
    return curvature, crossed


@triton.jit
def _laplacian(
    jets: tl.tuple, p: tl.tensor, bias: tl.tuple, sums: tl.tuple, tile: _Tile, C: tl.constexpr
) -> tl.tensor:
    """That of p v. The values are loaded afresh: held through the loop, they would spill."""
    query, key, value, _ = jets
    curvature, crossed = sums
    lq, k = load_values(query[2], tile, C), load_values(key[0], tile, C)
    curvature = add(_dot(lq, k.T, tl.zeros_like(p), C.VALUE_PRODUCTS), 2 * curvature)
    q, lk = load_values(query[0], tile, C), load_values(key[2], tile, C)
    curvature = C.SCALE * add(_dot(q, lk.T, tl.zeros_like(p), C.VALUE_PRODUCTS), curvature)
    if bias is not None:
        curvature += _bias(bias, C.REACH)[2]
    lp = p * (curvature - tl.sum(p * curvature, 1, keep_dims=True))
    laplacian = _dot(lp, load_values(value[0], tile, C), 2 * crossed, C.VALUE_PRODUCTS)
    return _dot(p, load_values(value[2], tile, C), laplacian, C.VALUE_PRODUCTS)


@triton.jit
def attention_kernel(
    slopes: tl.tensor,
    query: tl.tuple,
    key: tl.tuple,
    value: tl.tuple,
    gate: tl.tuple,
    sites: tl.tensor,
    out: tl.tuple,
    C: tl.constexpr,
) -> None:
    tile = own_tile(C)
    bias = None
    gating = None
    members = tile.rows // C.ELECTRONS
    q, k, v = (
        load_values(query[0], tile, C),
        load_values(key[0], tile, C),
        load_values(value[0], tile, C),
    )
    s = C.SCALE * _dot(q, k.T, tl.zeros((C.ROW_TILE, C.ROW_TILE), tl.float32), C.VALUE_PRODUCTS)
    if sites is not None:
        is_row = (members < C.GROUP) & (tile.first_walker + members < C.WALKERS)
        own_sites = sites + 4 * (tile.first_walker * C.ELECTRONS + tile.rows)
        bias = own_sites, is_row, tl.load(slopes + tl.program_id(0) % C.HEADS)
        s += _bias(bias, C.REACH)[0]
    p = softmax(s, tile, C)
    zeros = tl.zeros(v.shape, tl.float32)
    if gate is None:
        store_values(out[0], _dot(p, v, zeros, C.VALUE_PRODUCTS), tile, C)
    else:
        attended = _dot(p, v, zeros, C.VALUE_PRODUCTS)
        opening = tl.sigmoid(load_values(gate[0], tile, C).to(tl.float32))
        store_values(out[0], opening * attended, tile, C)
        gating = gate, attended, opening

    if C.TANGENTS:
        jets = query, key, value, out
        if C.SPARSE_LOGITS:
            sums = _one_electron_tangents(jets, (q, k, v, p), bias, gating, tile, C)
        else:
            sums = _dense_tangents(jets, (q, k, v, p), bias, gating, tile, C)
        laplacian = _laplacian(jets, p, bias, sums, tile, C)
        if gate is not None:
            lg = load_values(gate[2], tile, C)
            laplacian = opening * (laplacian + attended * (1 - opening) * lg)
        store_values(out[2], laplacian, tile, C)


def launch(
    slopes: Shape | None,
    query: Shapes,
    key: Shapes,
    value: Shapes,
    gate: Shapes | None,
    sites: Shape | None,
    *,
    products: tuple[str, str],
    reach: float = 0.0,
) -> Launch:
    """`products` names those of the values, and those of the tangents.

    A bias takes `slopes` (heads,), `reach`, and `sites` (electrons, 4): each electron's position,
    and then 1 if it is present.
    """
    walkers, n, heads, width = query[0].shape
    tangents = 3 * n if len(query) > 1 else 0
    sparse_logits = tangents > 0 and query[1].shape[1] < tangents
    tiling = _tiling(n, width, tangents > 0 and not sparse_logits, products[1])
    constants = {
        "WALKERS": walkers,
        "ELECTRONS": n,
        "HEADS": heads,
        "WIDTH": width,
        "STRIDE": n * heads * width,
        "GROUP": tiling.rows // n,
        "SCALE": width**-0.5,
        "TANGENTS": tangents,
        "SPARSE_LOGITS": sparse_logits,
        "SPARSE_VALUES": tangents > 0 and value[1].shape[1] < tangents,
        "SPARSE_GATE": gate is not None and tangents > 0 and gate[1].shape[1] < tangents,
        "REACH": reach,
        "VALUE_PRODUCTS": products[0],
        "TANGENT_PRODUCTS": products[1],
        "ROW_TILE": tiling.rows,
        "COLUMN_TILE": tiling.columns,
        "STAGES": tiling.stages,
    }
    dense = walkers, tangents, n, heads, width
    products_of_jets = 6 + (3 * tangents + 9 if sparse_logits else 6 * tangents)
    return Launch(
        attention_kernel,
        (query[0], query[1].update(shape=dense), query[0]) if tangents else query,
        tiles(walkers, tiling.rows // n) * heads,
        tiling.warps,
        2 * n * query[0].size * (products_of_jets if tangents else 2),
        constants,
    )


def _tiling(n: int, width: int, is_dense_jet: bool, products: str) -> Tiling:
    rows, is_hopper = tile_size(n), device.capability() == 90
    warps, stages = rows // (4 if products == "ieee" else 16), 2
    if is_dense_jet and rows == 32 and products != "ieee":
        warps = 4  # with two, the sums and the held factors would not fit in the registers
    if is_hopper and (products == "half" or (is_dense_jet and rows <= 32)):
        stages = 4 if is_dense_jet and rows == 32 and products == "half" else 3
    return Tiling(rows, tile_size(width), warps, stages)
