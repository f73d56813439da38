"""Why a stage stopped being finite: each link from psi to the update is tried in turn."""

import jax
import jax.numpy as jnp
import numpy as np

from nnvmc.engine.problem import Problem
from nnvmc.engine.states import fresh_params, fresh_walkers
from nnvmc.hamiltonian.term import no_keys
from nnvmc.types import Params, Walkers
from nnvmc.vmc.lost_walkers import are_few

_WALKERS = 32
_USUAL_SLIP = "Look in the ansatz for a root, norm, division or logarithm at zero, even in a where."
_ANEW = "Set precision=float64, or start again with a lower learning rate."


def fault_of_psi(
    problem: Problem, params: Params, walkers: Walkers, with_energies: bool
) -> str | None:
    """What is not finite at the first walkers, by plain operations, or None if all is."""
    vmc, system = problem.exact_vmc, problem.host_system(problem.dtype)
    r = problem.padded(walkers).r[:_WALKERS]

    def log_abs(params: Params, r: jax.Array) -> jax.Array:
        return vmc.psi(params, system, r).log_abs

    def finite(params: Params, r: jax.Array) -> tuple[jax.Array, Params]:
        found = jax.value_and_grad(log_abs)(params, r)
        return jax.tree.map(lambda x: jnp.isfinite(x).all(), found)

    values, slopes = jax.device_get(jax.jit(jax.vmap(finite, (None, 0)))(params, r))
    if not are_few(~values):
        return "psi is zero or not finite at the walkers"
    if with_energies:
        energies = jax.jit(vmc.batch_energies)(params, system, no_keys(r), r)
        if not are_few(~np.isfinite(energies)):
            return "psi is finite, but its derivatives in the electrons' positions are not"
    for path, is_finite in jax.tree.leaves_with_path(slopes):
        if np.any(values & ~is_finite):
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            return f"psi is finite, but its derivative in the parameter {name} is not"
    return None


def explain_training(problem: Problem, fault: str | None, follows_an_update: bool) -> str:
    """The cause and the fix. Only an update that was applied can have been too long."""
    if fault and follows_an_update and "parameter" not in fault:
        return f"Since the last update, {fault}. Lower optimizer.learning_rate."
    if fault:
        return f"The cause is that {fault}. {_USUAL_SLIP if problem.is_users_ansatz else _ANEW}"
    if problem.mode not in ("float32", "float64"):
        return (
            f"In float32 psi and its derivatives are finite, so {problem.mode} may overflow. Set "
            "precision=float32, and if that fails too, raise optimizer.damping."
        )
    return (
        "Psi and its derivatives are finite, but the optimiser's step is not. Raise "
        "optimizer.damping, or set precision=float64."
    )


def explain_pretraining(problem: Problem) -> str:
    if fault := fault_of_psi(
        problem, fresh_params(problem), fresh_walkers(problem, _WALKERS), with_energies=False
    ):
        return f"Pre-training is not finite, because from the start {fault}. {_USUAL_SLIP}"
    return "Pre-training diverged. Lower pretrain.learning_rate."
