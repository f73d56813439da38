"""A trial of the whole route from Triton through XLA to the driver."""

import jax
import numpy as np
import triton
import triton.language as tl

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
    with jax.core.eval_context():  # the first question may come in the middle of a trace
        return np.array_equal(jax.jit(lambda x: call(_launch, (), (x,)))(x), x * x)
