"""How the operations compute while a model is traced. The model itself never says."""

import contextlib
import dataclasses

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

ListSlots = tuple[int | None, ...]
"""The sizes of a `Local` ansatz's two kinds of list. None is no list."""
ALL_PAIRS: ListSlots = (None, None)

_KERNEL_PRODUCTS = {"half": "half", "bf16x6": "ieee", "bf16x9": "ieee"}


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """The default is plain `jnp` in the arrays' own type, which is what autodiff needs."""

    products: str = "full"  # of values: "full", "half", or a key of `products.SPLITS`
    half_tangents: bool = False
    fused: bool = False
    list_slots: ListSlots = ALL_PAIRS
    fused_gradients: bool = False  # only those kernels that serve back-propagation
    half_records: bool = False  # with those, the way forward runs on the sampler's kernels
    third_derivatives: bool = False  # are to be taken, at twice the determinants' cost

    @property
    def kernel_products(self) -> str:
        """Triton's cheapest products that are as accurate as `products`."""
        return _KERNEL_PRODUCTS.get(self.products, "tf32x3")

    @property
    def tangent_products(self) -> str:
        """A kernel's products of tangents, which unlike Laplacians stay within float16's range."""
        if self.half_tangents:
            return "half"
        return "halves" if self.products == "full" else self.kernel_products

    def scope(self) -> contextlib.AbstractContextManager:
        return _current(self)

    def tangent_type(self, value_type: DTypeLike) -> jnp.dtype:
        return jnp.dtype("float16" if self.half_tangents else value_type)


# Unlike a context variable, this keeps `jit` from reusing a trace made under other arithmetic.
_current = jax.make_user_context(Arithmetic())


def current() -> Arithmetic:
    return _current.value
