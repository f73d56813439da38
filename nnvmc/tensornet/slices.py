"""Following a path, with its slices spread over the devices."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.runtime import parallel
from nnvmc.tensornet import tensorcircuit_library
from nnvmc.tensornet.paths import Path


def contract_along(path: Path, *arrays: Array) -> Array:
    """The network's value, which can be differentiated within the memory of one slice."""
    network = path.network
    inputs = [[i for i in indices if i not in path.sliced] for indices in network.inputs]
    if not path.sliced:
        return tensorcircuit_library.contract(arrays, inputs, network.output, path.order)

    @jax.checkpoint
    def one_slice(arrays: Sequence[Array], number: Array) -> Array:
        values = jnp.unravel_index(number, [network.sizes[i] for i in path.sliced])
        fixed = dict(zip(path.sliced, values, strict=True))
        cut = [
            x[tuple(fixed.get(i, slice(None)) for i in indices)]
            for x, indices in zip(arrays, network.inputs, strict=True)
        ]
        result = tensorcircuit_library.contract(cut, inputs, network.output, path.order)
        return jnp.where(number < path.slices, result, 0)

    def own_slices(arrays: Sequence[Array], numbers: Array) -> Array:
        zero = jnp.zeros([1, *(network.sizes[i] for i in network.output)], arrays[0].dtype)
        return jax.lax.scan(lambda total, n: (total + one_slice(arrays, n), None), zero, numbers)[0]

    count = path.slices + -path.slices % jax.device_count()
    spread = parallel.on_each_device(own_slices, count, (None, 0))
    return spread(arrays, jnp.arange(count)).sum(0)
