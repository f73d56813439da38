"""A baseline: determinants of Gaussian orbitals, from which PauliNet starts."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from nnvmc.chemistry.cusps import Cusps
from nnvmc.chemistry.gaussians import GaussianOrbitals
from nnvmc.types import Arrays, System


class Strings(NamedTuple):
    """One spin's part of each configuration."""

    occupied: Array  # (strings, electrons of that spin): orbitals, in ascending order
    chosen: Array  # (configurations,): the string of each


class Baseline(NamedTuple):
    """psi = sum_p weights_p det(up string of p) det(down string of p)."""

    orbitals: GaussianOrbitals
    cusps: Cusps
    strings: dict[str, Strings]  # for each of the system's `spin_channels`
    weights: Array  # (configurations,)

    @classmethod
    def create(
        cls,
        system: System,
        orbitals: GaussianOrbitals,
        occupied: Mapping[str, np.ndarray],
        weights: np.ndarray,
    ) -> Self:
        """From each spin's orbitals in each configuration. Unused orbitals are dropped."""
        used = np.unique(np.concatenate([np.ravel(occupied[s]) for s in system.spin_channels]))
        orbitals = orbitals._replace(coefficients=orbitals.coefficients[:, used])
        strings = {}
        for spin in system.spin_channels:
            distinct, chosen = np.unique(np.searchsorted(used, occupied[spin]), False, True, axis=0)
            strings[spin] = Strings._make(x.astype(np.int32) for x in (distinct, chosen.ravel()))
        return cls._make([orbitals, Cusps.of(orbitals, system), strings, weights])

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `arrays`."""

        def part(kind: type[Strings | GaussianOrbitals | Cusps], name: str) -> tuple[Array, ...]:
            return kind._make(arrays[f"{name}/{field}"] for field in kind._fields)

        spins = [spin for spin in ("up", "down") if f"strings/{spin}/chosen" in arrays]
        strings = {spin: part(Strings, f"strings/{spin}") for spin in spins}
        orbitals, cusps = part(GaussianOrbitals, "orbitals"), part(Cusps, "cusps")
        return cls._make([orbitals, cusps, strings, arrays["weights"]])

    def arrays(self) -> Arrays:
        leaves = jax.tree.leaves_with_path(self)
        return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}

    def astype(self, dtype: DTypeLike) -> Self:
        return jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, self)
