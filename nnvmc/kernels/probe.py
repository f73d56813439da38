"""A trial of the whole route from Triton through XLA to the driver."""

import dataclasses

import jax
import numpy as np
import triton
import triton.language as tl

from nnvmc.kernels import ptx, sweep
from nnvmc.kernels.call import call
from nnvmc.kernels.launch import Launch, Shape

_SIZE = 32


@triton.jit
def square_kernel(x: tl.tensor, out: tl.tensor, C: tl.constexpr) -> None:
    entries = tl.arange(0, C.SIZE)
    values = tl.load(x + entries)
    tl.store(out + entries, values * values)


def _launch(x: Shape) -> Launch:
    return Launch(square_kernel, x, 1, 1, x.size, {"SIZE": x.size})


def gives_right_answer() -> bool:
    x = np.arange(_SIZE, dtype=np.float32)
    step, matrices = Shape((2,), np.int32), Shape((1, sweep.BLOCK, sweep.BLOCK), x.dtype)
    # The slowest kernel to compile is the same for all molecules, and both optimisers need it.
    for launch, inputs in (_launch, [Shape((1, _SIZE), x.dtype)]), (sweep.panel, [step, matrices]):
        ptx.start_compiling(dataclasses.replace(launch(*inputs), inputs=inputs))
    with jax.core.eval_context():  # the first question may come in the middle of a trace
        squares = jax.jit(lambda x: call(_launch, (), (x,)))(jax.device_put(x))
    return np.array_equal(squares, x * x)
