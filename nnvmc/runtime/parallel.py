"""Placement: walkers are split over all devices, and everything else is replicated.

Steps are written for global arrays, and XLA inserts the collectives.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding

from nnvmc.errors import InputError
from nnvmc.runtime import cluster, xla
from nnvmc.types import State, Walkers

Tree = TypeVar("Tree")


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


def placed(shapes: Tree, shardings: object) -> Tree:
    """A tree of `ShapeDtypeStruct` with the given prefix tree of shardings."""

    def place(sharding: Sharding, subtree: Tree) -> Tree:
        return jax.tree.map(lambda x: x.update(sharding=sharding), subtree)

    return jax.tree.map(place, shardings, shapes)


def state_sharding() -> Any:
    """A prefix of `State` that gives each part's sharding."""
    everywhere: Any = replicated()
    by_walker: Any = NamedSharding(_mesh(), PartitionSpec("walkers"))
    replicas = State._make([everywhere] * len(State._fields))
    return replicas._replace(walkers=Walkers(by_walker, everywhere))


def jit_step(
    step: Callable[..., tuple[State, object]],
    output: object = None,
    opt_state: Sharding | None = None,
    side_by_side: bool = False,
) -> jax.stages.Wrapped:
    """Compile `step(state, ...) -> (state, output)`, reusing the old state's buffers.

    `output` and `opt_state` are shardings for those results, if they are not to be replicated.
    """
    state = state_sharding()._replace(opt_state=opt_state or replicated())
    shardings = state, output or replicated()
    options = xla.compiler_options(side_by_side)
    return jax.jit(step, donate_argnums=0, out_shardings=shardings, compiler_options=options)


def put(tree: object, shardings: object = None) -> Any:
    """Arrays that every process holds, placed by a prefix tree of shardings or else replicated."""
    shardings = shardings or replicated()
    if cluster.is_alone():
        return jax.device_put(tree, shardings)

    # `device_put` would send each array to every process, only to compare them.
    def place(sharding: Sharding, subtree: Tree) -> Tree:
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__),
            subtree,
        )

    return jax.tree.map(place, shardings, tree)


def whole(tree: Tree) -> Tree:
    """Each array in full on one device of this process. Every process must call this."""

    def gather(x: jax.Array | np.ndarray) -> jax.Array | np.ndarray:
        if not isinstance(x, jax.Array) or len(x.sharding.device_set) == 1:
            return x
        return (x if x.is_fully_replicated else _replicate()(x)).addressable_data(0)

    return jax.tree.map(gather, tree)


@functools.cache
def _replicate() -> jax.stages.Wrapped:
    return jax.jit(lambda x: x, out_shardings=replicated())


def gathered(x: jax.Array) -> jax.Array:
    """Within a step: in full on each device, so that no statistic of it needs a collective."""
    return _constrained(x, replicated())


def by_walker(x: jax.Array) -> jax.Array:
    """Within a step: split along its first axis, as the walkers are."""
    return _constrained(x, state_sharding().walkers.r)


def _constrained(x: jax.Array, sharding: NamedSharding) -> jax.Array:
    return x if jax.device_count() == 1 else jax.lax.with_sharding_constraint(x, sharding)


def on_each_device(
    function: Callable[..., Tree], n_walkers: int, in_axes: object, out_axes: object = 0
) -> Callable[..., Tree]:
    """`function`, run by each device on its own walkers, which lie along the given axes.

    XLA cannot split a custom kernel, and would run it on all walkers on every device. Pass every
    traced array as an argument, with the axis None if all walkers share it.
    """
    if jax.device_count() == 1 or n_walkers % jax.device_count():
        return function
    in_specs, out_specs = jax.tree.map(
        lambda axis: PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "walkers"),
        (in_axes, out_axes),
        is_leaf=lambda axis: axis is None,
    )
    return jax.shard_map(
        function, mesh=_mesh(), in_specs=in_specs, out_specs=out_specs, check_vma=False
    )


def check_walkers_divide(n_walkers: int) -> None:
    n_devices = jax.device_count()
    if n_walkers % n_devices:
        raise InputError(
            f"{n_walkers} walkers cannot be split evenly over {n_devices} devices. "
            f"Set sampler.walkers to a multiple of {n_devices}."
        )
