"""Forces on the nuclei, by the space-warp transformation.

A nucleus that moves takes the electrons near it along (Umrigar, Int. J. Quantum Chem. 36, 217
(1989); Sorella and Capriotti, J. Chem. Phys. 133, 234111 (2010)). With the derivative
D_I = d/dR_I + sum_i w_I(r_i) d/dr_i along that motion, and the Jacobian J of the warp,

    F_I = -<D_I E_L> - 2 <(E_L - E) D_I ln(|psi| sqrt(J))>.

The first term has no pole at a nucleus, and the second is Pulay's. Both diverge as 1/d^2 at a
distance d from a node, which a smooth cutoff turns into a finite variance.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from nnvmc.hamiltonian import coulomb as hamiltonian
from nnvmc.hamiltonian import non_local
from nnvmc.ops.arithmetic import Arithmetic
from nnvmc.ops.geometry import real_displacements
from nnvmc.types import Params, System
from nnvmc.vmc.step import Vmc

# The cutoff's width, as a share of the distance from a node at which a typical walker is.
_NODE_WIDTH = 0.1


def force_terms(vmc: Vmc, params: Params, system: System, r: Array) -> Array:
    """D E_L and D ln(|psi| sqrt(J)) of one device's walkers, cut off: (walkers, 2, nuclei, 3)."""

    def at(coords: Array) -> tuple[Any, System]:
        moved = system.at(coords)
        return vmc.bound_psi(params, moved, Arithmetic()), moved

    def local_energy(coords: Array, r: Array) -> Array:
        psi, moved = at(coords)
        key: Any = None  # the Laplacian is exact
        return hamiltonian.local_energy(vmc.laplacian, key, lambda r: psi(r).log_abs, moved, r)

    def one_walker(r: Array) -> Array:
        """The two terms, and below them the cutoff."""
        slopes = jax.grad(lambda coords, r: at(coords)[0](r).log_abs, (0, 1))(system.coords, r)
        energy = _along_warp(system, r, *jax.grad(local_energy, (0, 1))(system.coords, r))
        size = _along_warp(system, r, *slopes) + _warp_divergence(system, r) / 2
        return jnp.stack([energy, size, jnp.full_like(size, _node_cutoff(system, slopes[1]))])

    def one_pair(r: Array, electron: Array, nucleus: Array) -> Array:
        def energy(coords: Array, r: Array) -> Array:
            return non_local.pair_energy(*at(coords), r, electron, nucleus)

        return _along_warp(system, r, *jax.grad(energy, (0, 1))(system.coords, r))

    terms, cutoff = jnp.split(vmc.chunking.map(one_walker, r), [2], 1)
    if system.cores is not None:
        terms = terms.at[:, 0].add(
            non_local.sum_over_close_pairs(one_pair, system, r, vmc.chunking)
        )
    return terms * cutoff


def _warp_weights(system: System, r: Array) -> Array:
    """w_I(r_i), (electrons, nuclei): proportional to 1/r^4, and summing to 1 over the nuclei."""
    squares = jnp.sum(real_displacements(system, r) ** 2, -1)
    weights = jax.nn.softmax(-2 * jnp.log(squares), where=system.real_nuclei)
    return weights if system.present is None else weights * system.present[:, None]


def _along_warp(system: System, r: Array, by_coords: Array, by_r: Array) -> Array:
    return by_coords + jnp.sum(_warp_weights(system, r)[..., None] * by_r[:, None], 0)


def _warp_divergence(system: System, r: Array) -> Array:
    """D ln J, (nuclei, 3)."""
    return jax.jacfwd(lambda shift: _warp_weights(system, r + shift).sum(0))(jnp.zeros(3, r.dtype))


def _node_cutoff(system: System, gradient: Array) -> Array:
    """Pathak and Wagner, AIP Advances 10, 085213 (2020). Its bias is of the width's third power.

    The node is 1/|grad ln psi| away, and <|grad ln psi|^2> = 2T, which is about sum Z^(7/3).
    """
    x = jnp.sum(system.charges ** (7 / 3)) / jnp.sum(gradient**2) / _NODE_WIDTH**2  # (d / width)^2
    return jnp.where(x < 1, x * (9 + x * (7 * x - 15)), 1)
