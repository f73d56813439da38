"""Back-propagation through slices of the walkers, side by side.

A weight's gradient is a sum over all walkers and electrons, or even pairs. cuBLAS gives such a
product one thread block for each tile of the result, so a narrow layer's would leave a GPU idle.
"""

import math
from collections.abc import Callable

import jax
import optax
from jax import Array

from nnvmc.types import Params

_MOST_SLICES = 128  # on a device: about one for each of its cores
_MOST_ENTRIES = 2**26  # of their gradients: 270 MB


def summed_value_and_grad(
    loss: Callable[..., Array], params: Params, *by_walker: Array
) -> tuple[Array, Params]:
    """Of `loss(params, *by_walker)`, which must be a sum over the walkers."""
    if jax.default_backend() == "cpu":
        return jax.value_and_grad(loss)(params, *by_walker)
    n_walkers = len(by_walker[0])
    n_devices = math.gcd(n_walkers, jax.device_count())  # no slice may span two
    most = min(_MOST_SLICES, _MOST_ENTRIES // max(optax.tree.size(params), 1))
    own = max((n for n in range(1, most + 1) if n_walkers % (n * n_devices) == 0), default=1)
    slices = [x.reshape(n_devices * own, -1, *x.shape[1:]) for x in by_walker]
    each = jax.vmap(lambda *x: jax.value_and_grad(loss)(params, *x))(*slices)
    return jax.tree.map(lambda x: x.sum(0), each)
