"""Forces on the nuclei, by the space-warp transformation.

A nucleus that moves takes the electrons near it along (Umrigar, Int. J. Quantum Chem. 36, 217
(1989); Sorella and Capriotti, J. Chem. Phys. 133, 234111 (2010)). With the derivative
D_I = d/dR_I + sum_i w_I(r_i) d/dr_i along that motion, and the Jacobian J of the warp,

    F_I = -<D_I E_L> - 2 <(E_L - E) D_I ln(|psi| sqrt(J))>.

The first term has no pole at a nucleus, and the second is Pulay's. Both diverge as 1/d^2 at a
distance d from a node, which a smooth cutoff turns into a finite variance.

The network was trained at one geometry, and so follows the nuclei badly. In one atom's core, its
inputs from another atom change although nothing there should. The biases b of its first layer can
undo that, so they follow the nuclei too, at the rates that leave the least noise. That makes the
same two terms, with d/db for D_I, a control. Its mean is dE/db, which training has brought near 0.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.estimates.controlled import ControlledMeans
from nnvmc.estimates.diagnostics import check_dropped
from nnvmc.hamiltonian.term import Needs, Term, no_keys
from nnvmc.observables.controls import FOR_EACH_NUCLEUS, controls
from nnvmc.observables.observable import Estimates, Observable
from nnvmc.ops.arithmetic import Arithmetic
from nnvmc.ops.geometry import real_displacements
from nnvmc.storage.archive import write_archive
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.molecule import Molecule
from nnvmc.types import Arrays, BoundPsi, HasFirstLayer, Params, System
from nnvmc.vmc.step import Vmc

# The cutoff's width, as a share of the distance from a node at which a typical walker is.
_NODE_WIDTH = 0.1


class Forces(Observable):
    def __init__(self, molecule: Molecule) -> None:
        self.molecule, self.means = molecule, ControlledMeans(9)

    def on_device(self, vmc: Vmc, params: Params, system: System, r: Array) -> Array:
        """(walkers, nuclei, entries): the slopes of E_L and of ln|psi|, cut off, and `controls`.

        Each slope has three entries along the warp, and then a share of those by the biases.
        """
        name = vmc.ansatz.first_layer if isinstance(vmc.ansatz, HasFirstLayer) else None
        first: Any = params[name] if name else {"bias": jnp.zeros(0, r.dtype)}
        start = system.coords, first["bias"]

        def at(coords: Array, bias: Array, is_careful: bool = False) -> tuple[BoundPsi, System]:
            moved, own = system.at(coords), {name: first | {"bias": bias}} if name else {}
            arithmetic = Arithmetic(third_derivatives=is_careful)
            return vmc.bound_psi({**params, **own}, moved, arithmetic), moved

        def joined(r: Array, by_coords: Array, by_bias: Array, by_r: Array) -> Array:
            shares = jnp.pad(by_bias, (0, -len(by_bias) % len(by_coords)))
            shares = shares.reshape(len(by_coords), len(shares) // len(by_coords))
            return jnp.hstack([_along_warp(system, r, by_coords, by_r), shares])

        def slope(term: Term, r: Array, *where: Array) -> Array:
            def local(coords: Array, bias: Array, r: Array) -> Array:
                return term.local(*at(coords, bias, term.needs is not Needs.VALUES), r, *where)

            return joined(r, *jax.grad(local, (0, 1, 2))(*start, r))

        def of_psi(r: Array) -> Array:
            slopes = jax.grad(lambda *x: at(*x[:2])[0](x[2]).log_abs, (0, 1, 2))(*start, r)
            size = joined(r, *slopes).at[:, :3].add(_warp_divergence(system, r) / 2)
            cutoff = jnp.full_like(size, _node_cutoff(system, slopes[2]))
            return jnp.hstack([cutoff, size * cutoff, controls(system, r, slopes[2])])

        hamiltonian = vmc.hamiltonian(system, for_slopes=True)
        energy, _ = hamiltonian.sum(lambda x: partial(slope, x), system, no_keys(r), r)
        return vmc.chunking.map(of_psi, r).at[..., : energy.shape[-1]].multiply(energy)

    def local(self, step: Arrays) -> np.ndarray:
        found = step["forces"][:, : len(self.molecule.symbols)]
        slope, size = np.split(found[..., :-FOR_EACH_NUCLEUS], 2, -1)
        energy = step["energy"].astype(float)[:, None, None]
        terms = np.broadcast_arrays(slope + 2 * energy * size, energy, size)
        along_warp = np.stack([x[..., :3] for x in terms], -1).reshape(*size.shape[:2], -1)
        mean = np.mean(energy, where=np.isfinite(energy))
        by_biases = (slope + 2 * (energy - mean) * size)[..., 3:]
        return np.concatenate([along_warp, found[..., -FOR_EACH_NUCLEUS:], by_biases], -1)

    def estimates(self) -> Estimates:
        return {"forces": self.means.estimate(_force)}

    def write(self, workdir: Workdir, name: str) -> None:
        coords, covariance = np.array(self.molecule.coords), self.means.covariance(_force)
        write_archive(workdir.forces, {}, {"coords": coords, "covariance": covariance})

    def check(self, samples: int) -> Iterator[str]:
        return check_dropped(self.means.dropped, samples, "values of the forces")


def _force(means: np.ndarray) -> np.ndarray:
    return 2 * means[..., 1::3] * means[..., 2::3] - means[..., ::3]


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
