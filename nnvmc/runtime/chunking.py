"""Running a function over many walkers in chunks, so that its temporaries fit."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr, Literal, Var

# Small chunks stay in a CPU's cache, and spare it fresh pages of memory at every step.
_CPU_WALKERS = 64
# This much work keeps any GPU busy, so a larger chunk would only take memory.
_ENOUGH_BYTES = 7 * 10**9
_SHARE_OF_DEVICE = 0.5


@dataclasses.dataclass(frozen=True)
class Chunking:
    """The limits of one chunk; None is no limit."""

    walkers: int | None = None
    bytes: int | None = None

    @classmethod
    def for_device(cls) -> "Chunking":
        limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
        if jax.default_backend() == "cpu":
            return cls(walkers=_CPU_WALKERS)
        # In whole GB, so that the cards of a cluster agree although their limits differ a little.
        share = max(1, int(_SHARE_OF_DEVICE * limit / 1e9)) * 10**9 if limit else _ENOUGH_BYTES
        return cls(bytes=min(share, _ENOUGH_BYTES))

    def shared_by(self, n_molecules: int) -> "Chunking":
        """The limits for each of the molecules that a batch computes at once."""
        return Chunking(*(x and max(1, x // n_molecules) for x in (self.walkers, self.bytes)))

    def map(self, function: Callable[..., Array], *batches: Array) -> Array:
        """`vmap(function)(*batches)`, in the fewest equal chunks that keep the limits."""
        n_walkers = most = len(batches[0])
        if self.walkers:
            most = self.walkers
        if self.bytes:
            traced = jax.make_jaxpr(function)(*(x[0] for x in batches))
            most = max(1, min(most, self.bytes // max(1, peak_bytes(traced.jaxpr))))
            replay = jax.extend.core.jaxpr_as_fun(traced)  # spares the model a second trace

            def function(*walker: Array) -> Array:
                return replay(*walker)[0]

        if n_walkers <= most:
            return jax.vmap(function)(*batches)
        n_chunks = -(-n_walkers // most)
        padded = (jnp.concatenate([x, x[: -n_walkers % n_chunks]]) for x in batches)
        chunks = [x.reshape(n_chunks, -1, *x.shape[1:]) for x in padded]
        results = jax.lax.map(lambda xs: jax.vmap(function)(*xs), chunks)
        return results.reshape(-1, *results.shape[2:])[:n_walkers]


def peak_bytes(jaxpr: Jaxpr) -> int:
    """The most bytes of arrays that are alive at once, among those that vary with the arguments.

    XLA fuses many of them away, so it usually needs less.
    """
    varying = _variables(jaxpr.invars)
    for equation in jaxpr.eqns:
        if not varying.isdisjoint(_variables(equation.invars)):
            varying.update(equation.outvars)

    peak, alive = 0, _variables(jaxpr.outvars) & varying
    for equation in reversed(jaxpr.eqns):
        if alive.isdisjoint(equation.outvars):  # dead code, which the compiler drops
            continue
        operands = _variables(equation.invars) & varying
        in_place = equation.primitive.name in ("reshape", "squeeze")
        results = set() if in_place else _variables(equation.outvars)
        alive = (alive - set(equation.outvars)) | operands
        is_loop = equation.primitive.name in ("scan", "while")
        bodies = jax.extend.core.jaxprs_in_params(equation.params) if is_loop else ()
        held = sum(x.aval.size * x.aval.dtype.itemsize for x in alive | results)
        peak = max(peak, held + sum(map(peak_bytes, bodies)))
    return peak


def _variables(atoms: Iterable[Var | Literal]) -> set[Any]:
    return {atom for atom in atoms if not isinstance(atom, Literal)}
