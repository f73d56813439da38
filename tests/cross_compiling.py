"""Compiles kernels for a GPU that is not there, and prints as JSON what the tests look at.

It needs a process of its own, because Triton's interpreter changes the language for good.
Usage: cross_compiling.py CAPABILITY FUNCTION...
"""

import dataclasses
import functools
import json
import logging
import re
import sys
from unittest import TestCase, mock

import jax
import numpy as np
from jax import ShapeDtypeStruct as Shape

from nnvmc import ops
from nnvmc.benchmark.cases import cumulene_config, row_config
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import state_shapes
from nnvmc.kernels import (
    atom_messages,
    attention,
    attention_gradient,
    convolution,
    dense,
    dense_jets,
    device,
    elimination,
    messages,
    norm,
    norm_gradient,
    pair_stream,
    pair_stream_jets,
    ptx,
    traces,
)
from nnvmc.layers.precision import Precision
from nnvmc.ops import fusion
from nnvmc.ops.jet import Support
from nnvmc.potential.schnet import SchNet

CUMULENE = cumulene_config("fire", 36, {})["system"]["molecule"]
SMALL_ROWS = {
    "psiformer:H2": {"ansatz.layers": "1", "ansatz.heads": "1", "ansatz.mlp_width": "64"},
    "ferminet:H2": {"ansatz.layers": "2", "ansatz.width": "16", "optimizer.name": "spring"},
    "pairnet:H2": {"ansatz.layers": "1", "precision": "float32"},
    "paulinet:H2": {"ansatz.layers": "2", "ansatz.width": "16", "ansatz.filter_width": "16"},
    "fire:H2": {"ansatz.width": "16", "ansatz.heads": "1", "ansatz.determinants": "1"},
}
LARGE_ROWS = {f"{name}:C2H6": {} for name in ("lapnet", "paulinet", "orbformer")}
LARGE_ROWS |= {"psiformer:H2O": {"system.ecp": "ccecp", "train.spin_penalty": "0.1"}}
LARGE_ROWS |= {f"fire:{CUMULENE}": {"system.ecp": "ccecp", "train.spin_penalty": "0.1"}}


def jet(shape, count, kind="f4", walkers=1024):
    value = Shape((walkers, *shape), "f4")
    return value, Shape((walkers, count, *shape), kind), value


def code_of(module, *inputs, **options):
    launch = dataclasses.replace(module.launch(*inputs, **options), inputs=inputs)
    return launch, ptx.compiled(launch).ptx


def kernels_in(function, *arguments):
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    names = {job.result().name for job in ptx._jobs.values() if not job.exception()}
    return [name for name in names if name in text]


def kernels_of_rows(rows, part, optimizer, walkers=8):
    settings = {"sampler.walkers": str(walkers), "optimizer.name": optimizer}
    found = []
    for row, options in rows.items():
        problem = Problem.from_config(row_config(row, settings | options))
        with problem.activated():
            found += kernels_in(getattr(problem.vmc, part), state_shapes(problem), problem.system)
    return found


def kernels_of_a_potential(width, modes):
    network, n = SchNet(width, 1, width, 9.0), width + 1
    weights = network.init(np.random.default_rng(0), 1, 1)

    def energy(mode, r, lists):
        with Precision(mode, True).forward_laplacian.scope():
            return network.atom_energies(weights, np.zeros(n, int), r, lists, mode == "mixed").sum()

    shapes = Shape((128, n, 3), "f4"), Shape((128, n, n - 1), "i4")
    each = (jax.vmap(jax.grad(functools.partial(energy, mode))) for mode in modes)
    return [name for forces in each for name in kernels_in(forces, *shapes)]


def small_models():
    """Each kernel is compiled for its first launch alone. `whole_steps` has every variant."""
    job, first = ptx._job, {}

    def shared_job(launch):
        return first.get(launch.kernel) or first.setdefault(launch.kernel, job(launch))

    with mock.patch.object(ptx, "_job", shared_job):
        return kernels_of_rows(SMALL_ROWS, "train_step", "adam") + kernels_of_a_potential(
            8, ["mixed"]
        )


def whole_steps():
    return kernels_of_rows(SMALL_ROWS | LARGE_ROWS, "train_step", "kfac") + widest_potential()


def widest_potential():
    return kernels_of_a_potential(atom_messages.WIDEST, ["float32", "mixed", "tf32"])


def full_width_layers():
    """Two layers have every kind of launch that more would."""
    rows = {f"{name}:CH4": {"ansatz.layers": "2"} for name in ("ferminet", "psiformer", "paulinet")}
    rows |= {"pairnet:CH4": {"ansatz.layers": "2", "precision": "float32"}}
    rows |= {"psiformer:LiH": {"ansatz.layers": "2", "precision": "float32"}}
    rows |= {"pairnet:LiH": {"ansatz.layers": "1", "optimizer.name": "spring"}}
    rows |= {f"fire:{CUMULENE}": {"system.ecp": "ccecp", "optimizer.name": "adam"}}
    return kernels_of_rows(rows, "train_step", "kfac", walkers=1024) + kernels_of_a_potential(
        64, ["float32"]
    )


def largest_kernels():
    n = attention.MOST_ELECTRONS
    for kind, products in ("f2", "half"), ("f4", "tf32x3"), ("f4", "halves"):
        x, own = (jet((n, 2, attention.WIDEST_HEAD), count, kind) for count in (3 * n, 3))
        bias = Shape((2,), "f4"), Shape((1024, n, 4), "f4")
        for q, gate, (slopes, sites) in (x, None, [None] * 2), (own, x, bias), (x, x, bias):
            code_of(attention, slopes, q, q, x, gate, sites, products=("tf32x3", products))
    code_of(attention_gradient, *[x[0]] * 4)
    for walkers in 8, 1024:
        for width, kind in (dense.WIDEST_INPUTS // 2, "f2"), (128, "f4"):
            x, y = jet((16, width), 48, kind, walkers), jet((16, 256), 48, "f2", walkers)
            weights = (Shape((2 * width, 256), "f2"),), Shape((256,), "f4")
            code_of(dense_jets, *weights, x, x, jet((256,), 48, "f2", walkers), y, tanh=True)
        x, pooled = Shape((walkers, 16, 256), "f4"), Shape((walkers, 256), "f4")
        halves = *[Shape((512, 256), "f2")] * 2, Shape((256,), "f4")
        code_of(dense, halves, halves[2], x, x, pooled, x, tanh=True)
        x, pooled = jet((16, 256), 48, walkers=walkers), jet((256,), 48, walkers=walkers)
        code_of(dense_jets, halves, halves[2], x, x, pooled, x, tanh=True)
    n, layers = pair_stream.WIDEST, pair_stream.MOST_LAYERS
    halves = *[Shape((n, n), "f2")] * 2, Shape((n,), "f4")
    weights, pairs = ((halves,) * layers, halves[2:] * layers), Shape((1024, 16, 16, n), "f4")
    code_of(pair_stream, *weights, pairs, boundary=8, scale=0.7)
    code_of(pair_stream_jets, *weights, jet((16, 16, n), 3), boundary=8, scale=0.7)
    for n in 32, messages.MOST_ELECTRONS:
        code_of(messages, jet((n, n, 32), 3), jet((n, 32), 3 * n))
    n = convolution.WIDEST
    filters = ((Shape((n, n), "f4"), Shape((n,), "f4"), Shape((n, n), "f4")),) * 2
    r, lists = Shape((1024, 32, 3), "f4"), Shape((1024, 32, 2, 16), "i4")
    options = {"cutoff": 2.0, "tangent_type": "float32", "products": "tf32x3"}
    code_of(convolution, filters, r, None, jet((32, n), 96), lists, **options)
    n = elimination.LARGEST
    code_of(elimination, matrices := Shape((1024, 2, n, n), "f4"), inverse=True)
    code_of(traces, (jet((n, 2 * n), 3 * n),), (jet((n, 2 * n), 3),), matrices)
    scale = Shape((norm.WIDEST,), "f4")
    code_of(norm, scale, scale, jet((4, norm.WIDEST), 12), epsilon=0.1, multiplicity=1)
    code_of(norm_gradient, scale, *[Shape((1024, 4, norm.WIDEST), "f4")] * 2, epsilon=0.1)


def attention_on_blackwell():
    """The kernels for 33 electrons and for 4, and the log."""

    def attend(arrays):
        x = fusion.assemble(arrays, Support(len(arrays[0])))
        with Precision("tf32", True).forward_laplacian.scope():
            return fusion.parts(ops.attention(x, x, x))

    with (
        mock.patch.object(device, "capability", lambda: 100),
        TestCase().assertLogs("nnvmc", logging.INFO) as log,
    ):
        found = [
            kernels_in(jax.vmap(attend), jet((n, 1, 16), 3 * n, walkers=4096)) for n in (33, 4)
        ]
    return *found, log.output


def vectors_of_indices():
    """LLVM's shifts of them, in a kernel where an unused lane overflows."""
    x = jet((4, 4, 64), 3)
    with mock.patch.object(ptx, "_check_resources") as check:
        code_of(attention, None, x, x, x, None, None, products=("tf32x3", "tf32x3"))
    return re.findall(r"= (shl [a-z ]*)<2 x i32>", check.call_args.args[0].asm["llir"])


def dense_with_a_residual():
    x = jet((4, 128), 12, "f2")
    return code_of(dense_jets, (Shape((128, 128), "f2"),), None, x, None, None, x)[1]


def convolution_of_values():
    """The elementwise operations that it states for a thread, and its code."""
    hidden = Shape((32, 45), "f2"), Shape((45,), "f4"), Shape((45,), "f4")
    filters = ((*hidden, Shape((45, 64), "f2"), Shape((64,), "f4")),) * 2
    r, h, lists = Shape((64, 10, 3), "f4"), Shape((64, 10, 64), "f2"), Shape((64, 10, 2, 5), "i4")
    options = {"cutoff": None, "tangent_type": None, "products": "half"}
    launch, code = code_of(convolution, filters, r, None, (h,), lists, **options)
    return launch.vector_flops / (launch.programs * launch.warps * 32), code


if __name__ == "__main__":
    device.capability, device.obstacle = lambda: int(sys.argv[1]), lambda: None
    jax.default_backend = lambda: "gpu"
    print(json.dumps({name: globals()[name]() for name in sys.argv[2:]}))
