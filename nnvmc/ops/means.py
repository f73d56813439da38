"""Means of one-electron features over each spin."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp

from nnvmc.ops import arithmetic, fusion, linear
from nnvmc.ops.jet import Jet, Value
from nnvmc.runtime.labels import Algorithm


def spin_means(h: Value, channels: Sequence[slice]) -> Value:
    """(channels * width,), from (electrons, width). The channels are a `System`'s."""
    is_sparse = isinstance(h, Jet) and h.support.rank
    if arithmetic.current().fused and h.dtype == jnp.float32 and not is_sparse:
        return fusion.fused(*(functools.partial(f, channels) for f in (_kernel, _twin)), h)
    return _twin(channels, h)


def _twin(channels: Sequence[slice], h: Value) -> Value:
    return linear.concatenate([linear.mean(h[rows], 0) for rows in channels], -1)


@Algorithm.REDUCTION.scope()
def _kernel(channels: Sequence[slice], h: Value) -> Value:
    from nnvmc.kernels import means
    from nnvmc.kernels.call import call

    sizes = tuple(rows.stop - rows.start for rows in channels)
    arrays = tuple(call(means.launch, (), (x,), sizes=sizes) for x in fusion.narrow_parts(h))
    return fusion.assemble(arrays, fusion.support_of(h))
