"""Checks of what a user's own ansatz can do, and of what it must."""

import functools

import flax.linen as nn
import jax
import numpy as np

from nnvmc.errors import InputError
from nnvmc.laplacian.forward import Forward
from nnvmc.ops import Value
from nnvmc.types import Params, Psi, System


def _psi(ansatz: nn.Module, params: Params, system: System, r: Value) -> Psi:
    return Psi(*ansatz.apply({"params": params}, system, r))


def takes_jets(ansatz: nn.Module, params: Params, system: System, r: object) -> bool:
    """Whether the forward Laplacian can run on it. `params` and `r` may be mere shapes."""

    def laplacian(params: Params, system: System, r: jax.Array) -> jax.Array:
        return Forward()(jax.random.key(0), lambda r: _psi(ansatz, params, system, r).log_abs, r)

    try:
        jax.eval_shape(laplacian, params, system, r)
    except Exception:  # the same call works on arrays, so the jet is the cause
        return False
    return True


def check_antisymmetry(
    ansatz: nn.Module, name: str, params: Params, system: System, r: jax.Array | np.ndarray
) -> None:
    """Without the Pauli principle, training would end below the exact energy."""
    psi = jax.jit(jax.vmap(functools.partial(_psi, ansatz), (None, None, 0)))
    for spin, rows in system.spin_channels.items():
        if rows.stop - rows.start < 2:
            continue
        order = np.arange(system.n_electrons)
        order[[rows.start, rows.stop - 1]] = rows.stop - 1, rows.start
        a, b = (jax.device_get(psi(params, system, x)) for x in (r, r[:, order]))
        # By majority, because rounding can spoil a walker that lies near a node.
        if np.mean((a.sign == -b.sign) & np.isclose(a.log_abs, b.log_abs, atol=0.01)) <= 0.5:
            raise InputError(
                f"The ansatz {name} is not antisymmetric: swapping two spin-{spin} electrons must "
                "flip psi's sign and keep its finite size. Feed permutation-equivariant features "
                "into determinants."
            )
