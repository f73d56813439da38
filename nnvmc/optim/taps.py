"""Watching a Flax model's dense layers, ours or stock, without any help from the model."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.extend.core
import jax.numpy as jnp
from flax.linen.module import InterceptorContext
from jax import Array

from nnvmc.layers import Dense

Path = tuple[str, ...]
Sites = dict[Path, list[jax.ShapeDtypeStruct]]  # each dense layer's outputs, call by call
ByCall = dict[Path, list[Array]]  # likewise, an array for each call


@dataclasses.dataclass(frozen=True)
class DenseCall:
    """One call of a dense layer: output = [inputs; shared] W + b at each position."""

    module: nn.Module
    inputs: Array  # (positions, width)
    shared: Array  # (width,), the same at every position; may be empty
    output: Array  # before any activation

    @property
    def path(self) -> Path:
        return self.module.path

    @property
    def joined_inputs(self) -> Array:
        shared = jnp.broadcast_to(self.shared, (len(self.inputs), len(self.shared)))
        return jnp.concatenate([self.inputs, shared], -1)


@contextlib.contextmanager
def tap_dense_layers(replace_output: Callable[[DenseCall], Array]) -> Iterator[None]:
    """Within this context, each dense layer goes on with `replace_output(call)`.

    A layer under the model's own `vmap`, `scan` or `jit` is left alone, because its values
    cannot leave that transformation.
    """
    outer_trace = jax.extend.core.get_opaque_trace_state()

    def intercept(
        method: Callable, args: tuple, kwargs: dict[str, Any], context: InterceptorContext
    ) -> object:
        output = method(*args, **kwargs)
        is_native = type(context.module) is Dense
        if context.method_name != ("affine" if is_native else "__call__"):
            return output
        n_axes = _contracted_axes(context.module)
        if not n_axes or jax.extend.core.get_opaque_trace_state() != outer_trace:
            return output
        _, parts, shared = args if is_native else (None, args or [kwargs["inputs"]], None)
        x = jnp.concatenate(parts, -1)
        if shared is None:
            shared = jnp.zeros(0, x.dtype)
        inputs = x.reshape(-1, math.prod(x.shape[-n_axes:]))
        return replace_output(DenseCall(context.module, inputs, shared, output))

    with nn.intercept_methods(intercept):
        yield


def find_sites(function: Callable, *arguments: object) -> Sites:
    """The dense layers that `function` calls, found by tracing it."""
    sites: Sites = {}

    def note(call: DenseCall) -> Array:
        output = jax.ShapeDtypeStruct(call.output.shape, call.output.dtype)
        sites.setdefault(call.path, []).append(output)
        return call.output

    jax.eval_shape(lambda *x: tap_dense_layers(note)(function)(*x), *arguments)
    return sites


@contextlib.contextmanager
def perturbed_layers(zeros: ByCall) -> Iterator[dict[Path, list[DenseCall]]]:
    """Add `zeros` to those layers' outputs, for the sake of their gradients. Yields the calls."""
    calls: dict[Path, list[DenseCall]] = {path: [] for path in zeros}

    def perturb(call: DenseCall) -> Array:
        if call.path not in zeros:
            return call.output
        calls[call.path].append(call)
        return call.output + zeros[call.path][len(calls[call.path]) - 1]

    with tap_dense_layers(perturb):
        yield calls


def _contracted_axes(module: nn.Module) -> int:
    """How many trailing axes a dense layer contracts; 0 for any other module."""
    if type(module) in (Dense, nn.Dense):
        return 1
    if type(module) is nn.DenseGeneral and not module.batch_dims:
        axes = (module.axis,) if isinstance(module.axis, int) else tuple(module.axis)
        if axes == tuple(range(-len(axes), 0)):
            return len(axes)
    return 0
