"""How the operations compute while a model is traced. The model itself never says."""

import contextlib
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """The default is plain `jnp` in the arrays' own type, which is what autodiff needs."""

    products: str = "full"  # of values: "full", "half", or a key of `products.SPLITS`
    half_tangents: bool = False
    fused: bool = False

    def scope(self) -> contextlib.AbstractContextManager:
        return _current(self)

    def tangent_type(self, value_type: Any) -> Any:
        return jnp.dtype("float16" if self.half_tangents else value_type)


# Unlike a context variable, this keeps `jit` from reusing a trace made under other arithmetic.
_current = jax.make_user_context(Arithmetic())


def current() -> Arithmetic:
    return _current.value
