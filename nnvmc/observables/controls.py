"""Local values whose mean is zero for any psi (Assaraf and Caffarel, PRL 83, 4682 (1999)).

For a function f of the electrons, integration by parts gives <lap f + 2 grad f . grad ln|psi|> = 0.
Here f = sum_i exp(-a |d_i|) Y(d_i), where d_i is electron i's place from one nucleus, and Y is a
solid harmonic up to the second degree. That is also the form of the noise in a force, where psi
follows a nucleus wrongly by f.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.ops.geometry import real_displacements
from nnvmc.types import System

_EXPONENTS = np.array([0.3, 1.0, 3.0], np.float32)[:, None]  # per bohr
_DEGREES = np.array([0, 1, 1, 1, 2, 2, 2, 2, 2], np.float32)
FOR_EACH_NUCLEUS = len(_EXPONENTS) * len(_DEGREES)


def controls(system: System, r: Array, gradient: Array) -> Array:
    """(nuclei, FOR_EACH_NUCLEUS) at one walker, whose grad ln|psi| is `gradient`."""
    d, a = real_displacements(system, r), _EXPONENTS
    along = jnp.broadcast_to(gradient[:, None], d.shape)
    harmonics, slopes = (x[..., None, :] for x in jax.jvp(_harmonics, (d,), (along,)))
    s, outwards = (
        x[..., None, None] for x in (jnp.linalg.norm(d, axis=-1), jnp.sum(d * along, -1))
    )
    terms = jnp.exp(-a * s) * (harmonics * a * (a - 2 * (_DEGREES + 1 + outwards) / s) + 2 * slopes)
    present = None if system.present is None else system.present[:, None, None, None]
    return jnp.sum(terms, 0, where=present).reshape(-1, FOR_EACH_NUCLEUS)


def _harmonics(d: Array) -> Array:
    x, y, z = jnp.moveaxis(d, -1, 0)
    squares = x * y, x * z, y * z, x * x - y * y, 2 * z * z - x * x - y * y
    return jnp.stack([jnp.ones_like(x), x, y, z, *squares], -1)
