"""The forward Laplacian's number type (Li et al., arXiv:2307.08214).

A jet carries a value y(r) with its first derivatives and its Laplacian in the electron
coordinates. It is deliberately neither an array nor a pytree: code that has no rule for it
fails with a TypeError, and cannot return a wrong Laplacian.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import NoReturn, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.ops import arithmetic


@dataclasses.dataclass(frozen=True)
class Support:
    """Which electrons the entries of a jet depend on.

    `axes` gives the electrons that the leading axes stand for:

    - `()`: dense. Any entry may depend on any electron; 3N tangents, electron-major.
    - `(rows,)`: entry i depends on r_i alone; 3 tangents, along r_i.
    - `(rows, columns)`: entry (i, j) depends on r_i - r_j alone; 3 tangents, along that vector.
    """

    n_electrons: int
    axes: tuple[range, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def is_one_electron(self) -> bool:
        return self.axes == (range(self.n_electrons),)

    @property
    def multiplicity(self) -> int:
        """How many electrons move each tangent: two move r_i - r_j."""
        return 2 if self.rank == 2 else 1

    def indicator(self, axis: int, ndim: int) -> np.ndarray:
        """True where electron k is the one on `axis`; broadcasts against (N, 3, *shape)."""
        hit = np.arange(self.n_electrons)[:, None] == np.asarray(self.axes[axis])
        shape = [self.n_electrons, 1] + [1] * ndim
        shape[2 + axis] = len(self.axes[axis])
        return hit.reshape(shape)


@dataclasses.dataclass(frozen=True, eq=False)
class Jet:
    """A value of shape S with tangents (3 or 3N, *S) and the Laplacian (S) over all electrons.

    The tangents may be stored in float16, but all arithmetic on them is in the value's type: a
    constant that was rounded for the tangents alone would bias the energy.
    """

    value: Array
    tangents: Array
    laplacian: Array
    support: Support

    __array_ufunc__ = None  # NumPy operands defer to the reflected operators below

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a Jet is not an array; use the functions of nnvmc.ops on it")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    def narrowed(self) -> Jet:
        """The same jet, with its tangents as the current arithmetic stores them."""
        tangents = self.tangents.astype(arithmetic.current().tangent_type(self.dtype))
        return Jet(self.value, tangents, self.laplacian, self.support)

    def widened(self) -> Jet:
        return Jet(self.value, self.tangents.astype(self.dtype), self.laplacian, self.support)

    def dense(self) -> Jet:
        """The same jet with all 3N tangents."""
        support = self.support
        if not support.rank:
            return self
        tangents = jnp.where(support.indicator(0, self.ndim), self.tangents, 0)
        if support.rank == 2:
            tangents -= jnp.where(support.indicator(1, self.ndim), self.tangents, 0)
        n = support.n_electrons
        return Jet(self.value, tangents.reshape(3 * n, *self.shape), self.laplacian, Support(n))

    def map_linear(self, linear: Callable[[Array], Array]) -> Jet:
        """Apply a linear map that leaves the support's axes as they are."""
        return self.widened().rearrange(linear)

    def rearrange(self, move: Callable[[Array], Array]) -> Jet:
        """`map_linear` for a map that only moves entries, and so can keep the tangents' type."""
        tangents = jax.vmap(move)(self.tangents)
        return Jet(move(self.value), tangents, move(self.laplacian), self.support)

    def chain(self, value: Array, slope: Array, curvature: Array) -> Jet:
        """The jet of f(self), from f, f' and f'' at each entry."""
        laplacian = slope * self.laplacian + curvature * gradient_dot(self, self)
        return Jet(value, slope * self.tangents, laplacian, self.support)

    def broadcast_to(self, shape: Sequence[int]) -> Jet:
        shape, rank = tuple(shape), self.support.rank
        if shape == self.shape:
            return self
        keeps_axes = len(shape) == self.ndim and shape[:rank] == self.shape[:rank]
        return (self if keeps_axes else self.dense()).rearrange(
            lambda x: jnp.broadcast_to(x, shape)
        )

    def reshape(self, *shape: int | Sequence[int]) -> Jet:
        shape, rank = self.value.reshape(*shape).shape, self.support.rank
        jet = self if shape[:rank] == self.shape[:rank] else self.dense()
        return jet.rearrange(lambda x: x.reshape(shape))

    def transpose(self, *axes: int) -> Jet:
        rank = self.support.rank
        jet = self if axes[:rank] == tuple(range(rank)) else self.dense()
        return jet.rearrange(lambda x: x.transpose(*axes))

    def __getitem__(self, index: Index) -> Jet:
        axes = _sliced_axes(self.support.axes, index, self.ndim)
        if axes is None:
            return self.dense().rearrange(lambda x: x[index])
        sliced = self.rearrange(lambda x: x[index])
        return dataclasses.replace(sliced, support=Support(self.support.n_electrons, axes))

    def __iter__(self) -> NoReturn:
        # Arrays clamp their indices, so iteration through __getitem__ would never end.
        raise TypeError("a Jet cannot be iterated; index it")

    def __add__(self, other: Operand) -> Jet:
        shape = jnp.broadcast_shapes(self.shape, getattr(other, "shape", ()))
        a = self.broadcast_to(shape)
        if not isinstance(other, Jet):
            return Jet(a.value + other, a.tangents, a.laplacian, a.support)
        a, b = common_support([a.widened(), other.broadcast_to(shape)])
        return Jet(a.value + b.value, a.tangents + b.tangents, a.laplacian + b.laplacian, a.support)

    def __mul__(self, other: Operand) -> Jet:
        shape = jnp.broadcast_shapes(self.shape, getattr(other, "shape", ()))
        a = self.broadcast_to(shape).widened()
        if not isinstance(other, Jet):
            return Jet(a.value * other, a.tangents * other, a.laplacian * other, a.support)
        b = other.broadcast_to(shape)
        laplacian = a.laplacian * b.value + a.value * b.laplacian + 2 * gradient_dot(a, b)
        a, b = common_support([a, b])
        tangents = a.tangents * b.value + a.value * b.tangents
        return Jet(a.value * b.value, tangents, laplacian, a.support)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Jet:
        return self.map_linear(jnp.negative)

    def __sub__(self, other: Operand) -> Jet:
        return self + (-other)

    def __rsub__(self, other: Array | float) -> Jet:
        return -self + other

    def __truediv__(self, other: Operand) -> Jet:
        return self * (1 / other)

    def __rtruediv__(self, other: Array | float) -> Jet:
        inverse = 1 / self.value
        return self.chain(inverse, -(inverse**2), 2 * inverse**3) * other

    def __matmul__(self, matrix: Array) -> Jet:
        """Contract the last axis with a constant matrix or vector."""
        if isinstance(matrix, Jet) or matrix.ndim > 2:
            raise TypeError("a Jet can be multiplied by a constant matrix or vector only")
        jet = self if self.ndim > self.support.rank else self.dense()
        return jet.map_linear(lambda x: x @ matrix)


Value: TypeAlias = Array | Jet
"""What model code computes with: arrays give psi, jets give its Laplacian too."""
Operand: TypeAlias = Value | np.ndarray | np.number | float
_Entry: TypeAlias = int | slice | EllipsisType | Array | np.ndarray | None
Index: TypeAlias = _Entry | tuple[_Entry, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Positions(Jet):
    """The jet of r itself, the only one whose differences are functions of r_i - r_j."""

    @classmethod
    def seed(cls, r: Array) -> Positions:
        n = r.shape[0]
        tangents = jnp.broadcast_to(jnp.eye(3, dtype=r.dtype)[:, None, :], (3, n, 3))
        return cls(r, tangents, jnp.zeros_like(r), Support(n, (range(n),)))


def common_support(jets: Sequence[Jet]) -> list[Jet]:
    """The jets as they are if they share a support, else all dense."""
    if len({jet.support for jet in jets}) == 1:
        return list(jets)
    return [jet.dense() for jet in jets]


def gradient_dot(a: Jet, b: Jet) -> Array:
    """grad a . grad b for each entry of two jets of one shape."""
    if a.support.rank > b.support.rank:
        a, b = b, a
    if (a.support.rank, b.support.rank) == (0, 1):
        # Only the derivatives of row i of `a` along r_i meet a non-zero one of `b`.
        rows = b.support.axes[0]
        by_electron = a.tangents.reshape(-1, 3, *a.shape)
        own = jnp.moveaxis(by_electron[np.asarray(rows), :, np.arange(len(rows))], 1, 0)
        a = Jet(a.value, own, a.laplacian, b.support)
    a, b = common_support([a.widened(), b.widened()])
    # Electrons first, then components: on a GPU, XLA transposes the whole array to sum over an
    # axis of 32 or more. The last sum is spelt out so that it fuses with whatever uses it.
    x, y, z = jnp.sum((a.tangents * b.tangents).reshape(-1, 3, *a.shape), axis=0)
    return a.support.multiplicity * (x + y + z)


def _sliced_axes(axes: tuple[range, ...], index: Index, ndim: int) -> tuple[range, ...] | None:
    """The electrons left on each leading axis by `index`, or None if it disturbs those axes."""
    entries = list(index) if isinstance(index, tuple) else [index]
    if not all(e is None or e is Ellipsis or type(e) in (int, slice) for e in entries):
        return None
    if Ellipsis not in entries:
        entries.append(Ellipsis)
    at = entries.index(Ellipsis)
    entries[at : at + 1] = [slice(None)] * (ndim - sum(type(e) in (int, slice) for e in entries))
    leading = [e for e in entries[: len(axes)] if isinstance(e, slice) and e.step in (None, 1)]
    if len(leading) < len(axes):
        return None
    sliced = tuple(electrons[e] for electrons, e in zip(axes, leading, strict=True))
    return sliced if all(sliced) else None
