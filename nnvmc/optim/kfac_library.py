"""KFAC by the kfac-jax library, inside our own step: a reference for the native optimiser."""

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from nnvmc.optim.schedule import NaturalGradient
from nnvmc.optim.scores import Scores
from nnvmc.optim.taps import DenseCall, Path, tap_dense_layers
from nnvmc.runtime.compat import import_kfac_jax
from nnvmc.types import Params, Prepared, System

if TYPE_CHECKING:
    from kfac_jax import BlockDiagonalCurvature


@dataclasses.dataclass(frozen=True)
class KfacJax(NaturalGradient):
    """The library estimates and inverts the curvature; the step rule is the shared one."""

    def init(self, scores: Scores) -> "BlockDiagonalCurvature.State":
        return _estimator(scores).init(
            jax.random.PRNGKey(0),
            _arguments(scores),
            exact_powers_to_cache=None,
            approx_powers_to_cache=None,
        )

    def update(
        self, opt_state: "BlockDiagonalCurvature.State", scores: Scores, weights: Array, step: Array
    ) -> tuple[Params, "BlockDiagonalCurvature.State"]:
        estimator = _estimator(scores)
        opt_state = estimator.update_curvature_matrix_estimate(
            opt_state,
            ema_old=self.curvature_decay,
            ema_new=1.0,
            identity_weight=self.damping,
            batch_size=scores.n_walkers,
            rng=jax.random.PRNGKey(0),  # the exact Fisher draws nothing
            func_args=_arguments(scores),
        )
        gradient = scores.gradient(weights)
        direction = estimator.multiply_inverse(
            opt_state,
            gradient,
            self.damping,
            exact_power=False,
            use_cached=False,
            pmap_axis_name=None,
        )
        return self.constrained_step(direction, gradient, step), opt_state


def _arguments(scores: Scores) -> tuple[Params, tuple[System | None, Array]]:
    """The parameters and the walkers.

    The library wants a row for each walker in every layer. A `Prepared` ansatz has layers
    that see only the molecule, so there each walker brings its own copy of that.
    """
    systems, r = scores.each(lambda *walker: walker)
    return scores.params, (systems if isinstance(scores.ansatz, Prepared) else None, r)


def _estimator(scores: Scores) -> "BlockDiagonalCurvature":
    """The library's estimator, on a model whose parameters are all tagged by hand.

    Its own graph matcher misses the biases of Flax layers, and then gives results that depend
    on the number of devices.
    """
    kfac_jax = import_kfac_jax()
    shapes = {path: x.shape for path, x in flatten_dict(scores.params).items()}
    # A tag needs the weight matrix as it is stored, and may use it only once.
    dense = {
        path
        for path, outputs in scores.sites.items()
        if len(outputs) == 1 and len(shapes[(*path, "kernel")]) == 2
    }

    def one_walker(
        flat: dict[Path, Array], units: dict[Path, Array], system: System | None, r: Array
    ) -> Array:
        def tag(call: DenseCall) -> Array:
            if call.path not in dense:
                return call.output
            x = call.joined_inputs
            kernel, bias = flat[(*call.path, "kernel")], flat.get((*call.path, "bias"))
            y = x @ kernel if bias is None else x @ kernel + bias
            y = kfac_jax.register_dense(y, x, kernel, bias, variant="repeated_dense")
            return y.reshape(call.output.shape)

        # Each walker's own copy of a parameter, as ones times that parameter, makes the library
        # square per-walker gradients. Its generic block would square their sum.
        copies = {
            path: kfac_jax.register_scale_and_shift(ones * flat[path], ones, scale=flat[path])
            for path, ones in units.items()
        }
        with tap_dense_layers(tag):
            return scores.log_abs(unflatten_dict(flat | copies), system or scores.system, r)

    def tagged(params: Params, walkers: tuple[System | None, Array]) -> Array:
        systems, r = walkers
        others = [path for path in shapes if path[:-1] not in dense]
        units = {path: jnp.ones((len(r), *shapes[path]), r.dtype) for path in others}
        log_abs = jax.vmap(one_walker, (None, 0, 0, 0))(flatten_dict(params), units, systems, r)
        kfac_jax.register_normal_predictive_distribution(log_abs[:, None])
        return jnp.sum(log_abs)

    return kfac_jax.BlockDiagonalCurvature(
        tagged, default_estimation_mode="fisher_exact", auto_register_tags=False
    )
