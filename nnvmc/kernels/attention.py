"""Attention over electrons. A program takes one head of one walker, or of a few small ones.

It walks through the tangents with the Laplacian's sums in registers, so no tangent of the
attention weights reaches memory. Nor does a distance bias, which it computes from the positions.
Names are as in `nnvmc.ops.attention`.
"""

from typing import Any

import triton
import triton.language as tl

from nnvmc.kernels import device
from nnvmc.kernels.launch import Launch, Tiling, tile_size, tiles
from nnvmc.kernels.tiles import add

MOST_ELECTRONS = 64
WIDEST_HEAD = 64


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, total: tl.tensor, PRODUCTS: tl.constexpr) -> tl.tensor:
    if PRODUCTS == "half":
        return tl.dot(a.to(tl.float16), b.to(tl.float16), total)
    else:
        return tl.dot(a.to(tl.float32), b.to(tl.float32), total, input_precision=PRODUCTS)


@triton.jit
def _tangent_places(
    place: tl.tuple, t: tl.tensor, STRIDE: tl.constexpr, TANGENTS: tl.constexpr
) -> tl.tensor:
    first_walker, members, within = place
    return (first_walker * TANGENTS + t) * STRIDE + (members * (TANGENTS * STRIDE) + within)


@triton.jit
def _tangent(
    jet: tl.tuple,
    place: tl.tuple,
    live: tl.tensor,
    electrons: tl.tensor,
    t: tl.tensor,
    STRIDE: tl.constexpr,
    TANGENTS: tl.constexpr,
    SPARSE: tl.constexpr,
) -> tl.tensor:
    if SPARSE:
        own = live & (electrons == t // 3)
        return tl.load(jet[1] + _tangent_places(place, t % 3, STRIDE, 3), own, 0.0)
    else:
        return tl.load(jet[1] + _tangent_places(place, t, STRIDE, TANGENTS), live, 0.0)


@triton.jit
def _separations(pairs: tl.tuple, axis: tl.tensor) -> tl.tensor:
    """One component of r_i - r_j. `pairs` holds where each row's position is, and if it has one."""
    x = tl.load(pairs[0] + axis, pairs[1], 0.0)
    return x[:, None] - x[None, :]


@triton.jit
def _bias(pairs: tl.tuple, slope: tl.tensor, REACH: tl.constexpr) -> tuple:
    """The bias b(r_ij), b'/r_ij, and its Laplacian over both electrons."""
    is_real = tl.load(pairs[0] + 3, pairs[1], 1.0) > 0
    x, y, z = _separations(pairs, 0), _separations(pairs, 1), _separations(pairs, 2)
    squares = tl.where(is_real[:, None] & is_real[None, :], x * x + y * y + z * z, 0.0)
    inverse = tl.where(squares > 0, tl.rsqrt(squares), 0.0)
    r = squares * inverse
    step = tl.sigmoid(r - REACH)
    softplus = tl.maximum(r - REACH, 0.0) - tl.log(tl.maximum(step, 1 - step))
    radial = -(slope + step) * inverse
    laplacian = tl.where(squares > 0, 4 * radial - 2 * step * (1 - step), 0.0)
    return tl.where(is_real[None, :], -slope * r - softplus, -float("inf")), radial, laplacian


@triton.jit
def _through_gate(
    attended: tl.tensor, opening: tl.tensor, tangent: tl.tensor, dg: tl.tensor, crossed: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The tangent of attended * opening, where opening = sigmoid(g), and its part in `crossed`."""
    d_log = (1 - opening) * dg
    crossed += d_log * (tangent + (0.5 - opening) * attended * dg)
    return opening * (tangent + attended * d_log), crossed


@triton.jit
def _own_logits(
    p: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    dq: tl.tensor,
    dk: tl.tensor,
    d_bias: tl.tensor,
    is_diagonal: tl.tensor,
    SCALE: tl.constexpr,
    PRODUCTS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Along one axis, if q_i and k_i move with r_i alone: P, C, and the axis's `curvature`.

    Electron e then moves p_ij by [i = e] P_ij + C_ie ([j = e] - p_ij). The curvature lacks terms
    that are the same along a row, which cancel.
    """
    zeros = tl.zeros_like(p)
    a, b = SCALE * _dot(dq, k.T, zeros, PRODUCTS), SCALE * _dot(q, dk.T, zeros, PRODUCTS)
    if d_bias is not None:
        a, b = a + d_bias, b - d_bias
    a -= tl.sum(p * a, 1, keep_dims=True)
    own = tl.where(is_diagonal, b, 0.0)
    squares = a * (a + 2 * (own - tl.sum(p * own, 1, keep_dims=True))) + b * b * (1 - 2 * p)
    crossed = tl.where(is_diagonal, _dot(dq, dk.T, zeros, PRODUCTS), 0.0)
    return (p * a).to(dq.dtype), (p * b).to(dq.dtype), squares * (0.5 / SCALE) + crossed


@triton.jit
def _through_mixing(
    p: tl.tensor,
    dp: tl.tensor,
    v: tl.tensor,
    dv: tl.tensor,
    crossed: tl.tensor,
    PRODUCTS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    zeros = tl.zeros_like(crossed)
    crossed = add(_dot(dp, dv, zeros, PRODUCTS), crossed)
    return _dot(dp, v, _dot(p, dv, zeros, PRODUCTS), PRODUCTS), crossed


@triton.jit
def attention_kernel(
    slopes: tl.tensor,
    query: tl.tuple,
    key: tl.tuple,
    value: tl.tuple,
    gate: tl.tuple,
    sites: tl.tensor,
    out: tl.tuple,
    WALKERS: tl.constexpr,
    ELECTRONS: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    SCALE: tl.constexpr,
    TANGENTS: tl.constexpr,
    SPARSE_LOGITS: tl.constexpr,
    SPARSE_VALUES: tl.constexpr,
    SPARSE_GATE: tl.constexpr,
    REACH: tl.constexpr,
    VALUE_PRODUCTS: tl.constexpr,
    TANGENT_PRODUCTS: tl.constexpr,
    ROW_TILE: tl.constexpr,
    COLUMN_TILE: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    GROUP: tl.constexpr = ROW_TILE // ELECTRONS
    STRIDE: tl.constexpr = ELECTRONS * HEADS * WIDTH
    index, columns = tl.arange(0, ROW_TILE), tl.arange(0, COLUMN_TILE)[None, :]
    members, electrons = index // ELECTRONS, (index % ELECTRONS)[:, None]
    first_walker = (tl.program_id(0) // HEADS * GROUP).to(tl.int64)
    live = (members[:, None] < GROUP) & (first_walker + members[:, None] < WALKERS)
    if WIDTH < COLUMN_TILE:
        live &= columns < WIDTH
    within = (electrons * HEADS + tl.program_id(0) % HEADS) * WIDTH + columns
    place = first_walker, members[:, None], within
    places = _tangent_places(place, 0, STRIDE, 1)
    by_pair = tl.zeros((ROW_TILE, ROW_TILE), tl.float32)
    by_feature = tl.zeros((ROW_TILE, COLUMN_TILE), tl.float32)

    q = tl.load(query[0] + places, live, 0.0)
    k = tl.load(key[0] + places, live, 0.0)
    v = tl.load(value[0] + places, live, 0.0)
    s = SCALE * _dot(q, k.T, by_pair, VALUE_PRODUCTS)
    if sites is not None:
        is_row = (members < GROUP) & (first_walker + members < WALKERS)
        pairs = sites + 4 * (first_walker * ELECTRONS + index), is_row
        slope = tl.load(slopes + tl.program_id(0) % HEADS)
        s += _bias(pairs, slope, REACH)[0]
    s = tl.where(members[:, None] == members[None, :], s, -float("inf"))
    p = tl.exp(s - tl.max(s, 1, keep_dims=True))
    p /= tl.sum(p, 1, keep_dims=True)
    if gate is None:
        tl.store(out[0] + places, _dot(p, v, by_feature, VALUE_PRODUCTS), live)
    else:
        attended = _dot(p, v, by_feature, VALUE_PRODUCTS)
        opening = tl.sigmoid(tl.load(gate[0] + places, live, 0.0).to(tl.float32))
        tl.store(out[0] + places, opening * attended, live)

    if TANGENTS:
        # `curvature` still lacks the factor 2 SCALE, and `crossed` the factor 2.
        curvature, crossed = by_pair, by_feature
        if SPARSE_LOGITS:
            is_diagonal = index[:, None] == index[None, :]
            for axis in range(3):
                own = _tangent_places(place, axis, STRIDE, 3)
                dq, dk = tl.load(query[1] + own, live, 0.0), tl.load(key[1] + own, live, 0.0)
                q, k = tl.load(query[0] + places, live, 0.0), tl.load(key[0] + places, live, 0.0)
                d_bias = None
                if sites is not None:
                    d_bias = _bias(pairs, slope, REACH)[1] * _separations(pairs, axis)
                by_query, by_key, terms = _own_logits(
                    p, q, k, dq, dk, d_bias, is_diagonal, SCALE, TANGENT_PRODUCTS
                )
                curvature += terms
                for mover in tl.range(ELECTRONS, num_stages=STAGES):
                    t = 3 * mover + axis
                    dv = _tangent(value, place, live, electrons, t, STRIDE, TANGENTS, SPARSE_VALUES)
                    is_mover = (index % ELECTRONS == mover).to(by_key.dtype)
                    pull = by_key * is_mover[None, :]
                    dp = pull - tl.sum(pull, 1, keep_dims=True) * p.to(pull.dtype)
                    dp += is_mover[:, None] * by_query
                    tangent, crossed = _through_mixing(p, dp, v, dv, crossed, TANGENT_PRODUCTS)
                    if gate is not None:
                        dg = _tangent(
                            gate, place, live, electrons, t, STRIDE, TANGENTS, SPARSE_GATE
                        )
                        tangent, crossed = _through_gate(attended, opening, tangent, dg, crossed)
                    tl.store(out[1] + _tangent_places(place, t, STRIDE, TANGENTS), tangent, live)
        else:
            # With a bias, axis by axis, so that only one component of its gradient is held.
            AXES: tl.constexpr = 1 if sites is None else 3
            for axis in range(AXES):
                if sites is not None:
                    d_bias = _bias(pairs, slope, REACH)[1] * _separations(pairs, axis) / SCALE
                for mover in tl.range(TANGENTS // AXES, num_stages=STAGES):
                    t = AXES * mover + axis
                    dq = _tangent(query, place, live, electrons, t, STRIDE, TANGENTS, False)
                    dk = _tangent(key, place, live, electrons, t, STRIDE, TANGENTS, False)
                    dv = _tangent(value, place, live, electrons, t, STRIDE, TANGENTS, SPARSE_VALUES)
                    ds = _dot(q, dk.T, _dot(dq, k.T, by_pair, TANGENT_PRODUCTS), TANGENT_PRODUCTS)
                    if sites is not None:
                        is_mover = (index % ELECTRONS == mover).to(tl.float32)
                        ds = tl.fma(d_bias, is_mover[:, None] - is_mover[None, :], ds)
                    d_log_p = SCALE * (ds - tl.sum(p * ds, 1, keep_dims=True))
                    dp = p * d_log_p
                    curvature += d_log_p * d_log_p * (0.5 / SCALE)
                    curvature = add(_dot(dq, dk.T, by_pair, TANGENT_PRODUCTS), curvature)
                    tangent, crossed = _through_mixing(p, dp, v, dv, crossed, TANGENT_PRODUCTS)
                    if gate is not None:
                        dg = _tangent(
                            gate, place, live, electrons, t, STRIDE, TANGENTS, SPARSE_GATE
                        )
                        tangent, crossed = _through_gate(attended, opening, tangent, dg, crossed)
                    tl.store(out[1] + _tangent_places(place, t, STRIDE, TANGENTS), tangent, live)

        # Loaded afresh, because holding them through the loop would take most of the registers.
        lq, k = tl.load(query[2] + places, live, 0.0), tl.load(key[0] + places, live, 0.0)
        curvature = add(_dot(lq, k.T, by_pair, VALUE_PRODUCTS), 2 * curvature)
        q, lk = tl.load(query[0] + places, live, 0.0), tl.load(key[2] + places, live, 0.0)
        curvature = SCALE * add(_dot(q, lk.T, by_pair, VALUE_PRODUCTS), curvature)
        if sites is not None:
            curvature += _bias(pairs, slope, REACH)[2]
        lp = p * (curvature - tl.sum(p * curvature, 1, keep_dims=True))
        laplacian = _dot(lp, tl.load(value[0] + places, live, 0.0), 2 * crossed, VALUE_PRODUCTS)
        laplacian = _dot(p, tl.load(value[2] + places, live, 0.0), laplacian, VALUE_PRODUCTS)
        if gate is not None:
            lg = tl.load(gate[2] + places, live, 0.0)
            laplacian = opening * (laplacian + attended * (1 - opening) * lg)
        tl.store(out[2] + places, laplacian, live)


def launch(
    slopes: Any,
    query: Any,
    key: Any,
    value: Any,
    gate: Any,
    sites: Any,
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
    # A bias takes more registers for each pair, so walkers that shared a tile would spill them.
    tiling = _tiling(n, width, tangents > 0 and not sparse_logits and sites is None, products[1])
    constants = {
        "WALKERS": walkers,
        "ELECTRONS": n,
        "HEADS": heads,
        "WIDTH": width,
        "SCALE": width**-0.5,
        "TANGENTS": tangents,
        "SPARSE_LOGITS": sparse_logits,
        "SPARSE_VALUES": tangents > 0 and value[1].shape[1] < tangents,
        "SPARSE_GATE": tangents > 0 and bool(gate) and gate[1].shape[1] < tangents,
        "REACH": reach,
        "VALUE_PRODUCTS": products[0],
        "TANGENT_PRODUCTS": products[1],
        "ROW_TILE": tiling.rows,
        "COLUMN_TILE": tiling.columns,
        "STAGES": tiling.stages,
    }
    derivative = tangents and query[1].update(shape=(walkers, tangents, n, heads, width))
    products_of_jets = 6 + (3 * tangents + 9 if sparse_logits else 6 * tangents)
    return Launch(
        attention_kernel,
        (query[0], derivative, query[0]) if tangents else query,
        tiles(walkers, tiling.rows // n) * heads,
        tiling.warps,
        2 * n * query[0].size * (products_of_jets if tangents else 2),
        constants,
    )


def _tiling(n: int, width: int, may_grow: bool, products: str) -> Tiling:
    rows, is_hopper = tile_size(n), device.capability() == 90
    if may_grow and n > 16 and products == "half" and is_hopper:
        rows = 64  # from which it multiplies straight out of shared memory
    warps = rows // (4 if products == "ieee" else 16)
    return Tiling(rows, tile_size(width), warps, 3 if is_hopper and products == "half" else 2)
