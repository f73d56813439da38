"""Which dense layers' records tell the whole of their parameters' scores."""

import jax
import jax.extend.core
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from nnvmc.optim.scores import Scores
from nnvmc.optim.taps import DenseCall, Path, tap_dense_layers
from nnvmc.types import System


def untied_layers(scores: Scores) -> set[Path]:
    """The dense layers that use their parameters as they are stored, and are alone in using them.

    A model may read a layer's weights elsewhere, or transform them first as `nn.WeightNorm` does.
    """
    flat = flatten_dict(scores.params)
    tied: set[Path] = set()

    def without_layers(leaves: list[Array], system: System, r: Array) -> list[Array]:
        params, needed = dict(zip(flat, leaves, strict=True)), []

        def cut_out(call: DenseCall) -> Array:
            own = flatten_dict(call.module.variables["params"])
            if any(x is not params.get(call.path + name) for name, x in own.items()):
                tied.add(call.path)
            needed.extend([call.inputs, call.shared])
            return jnp.zeros(call.output.shape, call.output.dtype)

        with tap_dense_layers(cut_out):
            return [scores.log_abs(unflatten_dict(params), system, r), *needed]

    program = jax.make_jaxpr(without_layers)(list(flat.values()), *scores.one_walker).jaxpr
    used = _used_inputs(program)[: len(flat)]
    tied |= {path[:-1] for path, is_used in zip(flat, used, strict=True) if is_used}
    return scores.sites.keys() - tied


def _used_inputs(program: jax.extend.core.Jaxpr) -> list[bool]:
    """For each input, whether any output may depend on it."""
    live = set(map(id, program.outvars))  # by identity, because literals have no hash
    for equation in reversed(program.eqns):
        if not live.isdisjoint(map(id, equation.outvars)):
            live.update(map(id, equation.invars))
    return [id(variable) in live for variable in program.invars]
