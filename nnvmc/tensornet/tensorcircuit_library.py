"""The only module that touches TensorCircuit, whose import changes the process's settings."""

import concurrent.futures
import functools
import os
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax
from jax import Array

_OVERWRITTEN = "XLA_PYTHON_CLIENT_PREALLOCATE", "TF_FORCE_GPU_ALLOW_GROWTH"
_FEWEST_NODES = 5  # for fewer, TensorCircuit ignores the order that it is given


@functools.cache
def load() -> ModuleType:
    """The library, with JAX's float64 switch and the environment as they were before."""
    with concurrent.futures.ThreadPoolExecutor() as pool:  # which sees through `jax.enable_x64`
        had_x64 = pool.submit(lambda: jax.enable_x64.value).result()
    variables = {name: os.environ[name] for name in _OVERWRITTEN if name in os.environ}
    try:
        import tensorcircuit
    finally:
        jax.config.update("jax_enable_x64", had_x64)
        for name in _OVERWRITTEN:
            os.environ.pop(name, None)
        os.environ.update(variables)
    return tensorcircuit


def contract(
    arrays: Sequence[Array],
    inputs: Sequence[Sequence[str]],
    output: Sequence[str],
    order: Sequence[Sequence[int]],
) -> Array:
    """Contract a network pair by pair. Each index joins two arrays, or is in `output`.

    Its back end and contractor are passed along, so the library's global ones stay the user's.
    """
    tc = load()
    backend, n_spare = tc.get_backend("jax"), max(0, _FEWEST_NODES - len(arrays))
    ones = [jax.numpy.ones((), arrays[0].dtype)] * n_spare
    nodes = [tc.Gate(x, backend=backend) for x in (*ones, *arrays)]
    open_edges: dict[str, Any] = {}
    for node, indices in zip(nodes[n_spare:], inputs, strict=True):
        for edge, index in zip(list(node.edges), indices, strict=True):
            if index in open_edges:
                open_edges.pop(index) ^ edge  # joins them
            else:
                open_edges[index] = edge
    pairs = [tuple(i + n_spare for i in pair) for pair in order] + [(0, 1)] * n_spare
    contractor = tc.set_contractor("custom", optimizer=lambda *_, **__: pairs, set_global=False)
    return contractor(nodes, output_edge_order=[open_edges[index] for index in output]).tensor
