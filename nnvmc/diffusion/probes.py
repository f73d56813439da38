"""Everything that a walker needs of psi at one place."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.hamiltonian.term import Hamiltonian, no_keys
from nnvmc.laplacian.forward import Forward
from nnvmc.ops.jet import Positions, gradient_dot
from nnvmc.runtime import parallel
from nnvmc.runtime.labels import Phase
from nnvmc.types import Params, System
from nnvmc.vmc.step import Vmc


class Probe(NamedTuple):
    sign: Array
    log_abs: Array
    energy: Array  # the local one, Ha
    gradient: Array  # of ln|psi|, (walkers, electrons, 3)


@Phase.LOCAL_ENERGY.scope()
def probed(vmc: Vmc, params: Params, system: System, r: Array, with_energy: bool = True) -> Probe:
    """At all walkers. Without the energy, which is then 0, it takes a backward pass and no jet."""
    local = functools.partial(_on_one_device, with_energy)
    spread = parallel.on_each_device(
        functools.partial(vmc.completed, local), len(r), (None, None, 0)
    )
    return spread(params, system, r)


def _on_one_device(with_energy: bool, vmc: Vmc, params: Params, system: System, r: Array) -> Probe:
    psi, keys = vmc.differentiated_psi(params, system), no_keys(r)
    plain = vmc.bound_psi(params, system, vmc.precision.differentiated)

    def by_jet(r: Array) -> Array:
        sign, jet = psi(Positions.seed(r))
        kinetic = -(jet.laplacian + gradient_dot(jet, jet)) / 2
        return jnp.hstack([sign, jet.value, kinetic, jet.dense().widened().tangents])

    def by_autodiff(r: Array) -> Array:
        (log_abs, sign), gradient = jax.value_and_grad(lambda r: plain(r)[::-1], has_aux=True)(r)
        squared = vmc.laplacian(keys[0], lambda r: psi(r).log_abs, r) if with_energy else 0
        return jnp.hstack([sign, log_abs, -squared / 2, gradient.ravel()]).astype(r.dtype)

    has_jets = with_energy and isinstance(vmc.laplacian, Forward)
    found = vmc.chunking.map(by_jet if has_jets else by_autodiff, r)
    sign, log_abs, energy = found[:, :3].T
    if with_energy:
        terms = {k: x for k, x in vmc.hamiltonian(system).terms.items() if k != "kinetic"}
        potential = Hamiltonian(terms, vmc.chunking)
        energy += potential.sum(vmc.pieces(params, system), system, keys, r)[0]
    return Probe(sign, log_abs, energy, found[:, 3:].reshape(r.shape))
