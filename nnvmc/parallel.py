"""Placement: walkers are split over all devices, and everything else is replicated.

Steps are written for global arrays, and XLA inserts the collectives.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from nnvmc import xla
from nnvmc.errors import InputError
from nnvmc.types import State, Walkers


@functools.cache
def _mesh() -> Mesh:
    return Mesh(np.asarray(jax.devices()), ("walkers",), axis_types=(AxisType.Auto,))


def device_name() -> str:
    kind, count = jax.devices()[0].device_kind, jax.device_count()
    return kind if count == 1 else f"{count} x {kind}"


def replicated() -> NamedSharding:
    return NamedSharding(_mesh(), PartitionSpec())


def on_host() -> NamedSharding:
    """Pinned host memory, which a device reads and writes without the host's help."""
    return replicated().with_memory_kind("pinned_host")


def placed(shapes: Any, shardings: Any) -> Any:
    """A tree of `ShapeDtypeStruct` with the given prefix tree of shardings."""

    def place(sharding: Any, subtree: Any) -> Any:
        return jax.tree.map(lambda x: x.update(sharding=sharding), subtree)

    return jax.tree.map(place, shardings, shapes)


def state_sharding() -> Any:
    """A prefix of `State` that gives each part's sharding."""
    everywhere: Any = replicated()
    by_walker: Any = NamedSharding(_mesh(), PartitionSpec("walkers"))
    return State(everywhere, everywhere, everywhere, Walkers(by_walker, everywhere), everywhere)


def jit_step(
    step: Callable[..., tuple[State, Any]], output: Any = None, opt_state: Any = None
) -> Any:
    """Compile `step(state, ...) -> (state, output)`, reusing the old state's buffers.

    `output` and `opt_state` are shardings for those results, if they are not to be replicated.
    """
    state = state_sharding()._replace(opt_state=opt_state or replicated())
    shardings = state, output or replicated()
    options = xla.compiler_options()
    return jax.jit(step, donate_argnums=0, out_shardings=shardings, compiler_options=options)


def map_walkers(function: Callable[..., jax.Array], chunk: int | None, *batches: Any) -> jax.Array:
    """`vmap(function)(*batches)`, at most `chunk` walkers at a time on each device."""
    n_walkers = len(batches[0])
    per_device, uneven = divmod(n_walkers, jax.device_count())
    if chunk is None or uneven or per_device <= chunk:
        return jax.vmap(function)(*batches)
    n_chunks = next(
        n for n in range(-(-per_device // chunk), per_device + 1) if per_device % n == 0
    )
    # A chunk takes every n-th walker, so that it is spread over the devices as the whole is.
    chunks = [x.reshape(-1, n_chunks, *x.shape[1:]).swapaxes(0, 1) for x in batches]
    results = jax.lax.map(lambda xs: jax.vmap(function)(*xs), chunks)
    return results.swapaxes(0, 1).reshape(n_walkers, *results.shape[2:])


def check_walkers_divide(n_walkers: int) -> None:
    n_devices = jax.device_count()
    if n_walkers % n_devices:
        raise InputError(
            f"{n_walkers} walkers cannot be split evenly over {n_devices} devices. "
            f"Set sampler.walkers to a multiple of {n_devices}."
        )
