"""The way back through attention on arrays, with the tiles and names of `kernels.attention`."""

import dataclasses

import triton
import triton.language as tl

from nnvmc.kernels import attention
from nnvmc.kernels.attention import load_values, own_tile, softmax, store_values
from nnvmc.kernels.launch import Launch, Shape


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a.to(tl.float32), b.to(tl.float32), input_precision="tf32x3")


@triton.jit
def attention_gradient_kernel(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    cotangent: tl.tensor,
    out: tl.tuple,
    C: tl.constexpr,
) -> None:
    tile = own_tile(C)
    q, k = load_values(query, tile, C), load_values(key, tile, C)
    v, g = load_values(value, tile, C), load_values(cotangent, tile, C)
    p = softmax(C.SCALE * _dot(q, k.T), tile, C)
    by_p = _dot(g, v.T)
    by_s = C.SCALE * p * (by_p - tl.sum(p * by_p, 1, keep_dims=True))
    store_values(out[2], _dot(p.T, g), tile, C)
    store_values(out[0], _dot(by_s, k), tile, C)
    store_values(out[1], _dot(by_s.T, q), tile, C)


def launch(query: Shape, key: Shape, value: Shape, cotangent: Shape) -> Launch:
    """The cotangents of the query, the key and the value."""
    operands = (query,), (key,), (value,), None, None
    forward = attention.launch(None, *operands, products=("tf32x3", "tf32x3"))
    outputs, flops = (cotangent,) * 3, 2.5 * forward.flops
    return dataclasses.replace(
        forward, kernel=attention_gradient_kernel, outputs=outputs, flops=flops
    )
