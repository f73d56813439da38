"""Orbformer (Foster et al., arXiv:2506.19960): one set of parameters for all molecules."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Self, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from nnvmc import ops
from nnvmc.errors import InputError
from nnvmc.layers.dense import GENERATED, Dense, side_by_side
from nnvmc.layers.generator import (
    EXPONENTIALS,
    TABLE,
    Generator,
    OrbitalParameters,
    decays,
    dense,
    in_groups,
    scaled_by_each,
)
from nnvmc.layers.jastrow import ExponentialJastrow
from nnvmc.layers.orbitals import has_inner_shell, hole_exponents
from nnvmc.ops import Value
from nnvmc.ops.attention import DistanceBias, gated_attention
from nnvmc.ops.dense import DenseOp
from nnvmc.ops.determinant import determinant_sum_and_balance
from nnvmc.ops.geometry import length, real_displacements
from nnvmc.ops.norm import layer_norm
from nnvmc.ops.orbitals import orbital_matrices
from nnvmc.ops.pointwise import for_each_electron
from nnvmc.runtime.labels import Part
from nnvmc.systems.elements import SYMBOLS
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.names import usual_formula
from nnvmc.types import Bound, Count, NotNegative, Params, Psi, System

Width = Annotated[int, Bound("at least 2", lambda x: x >= 2)]
Element = Annotated[int, Bound(f"between 1 and {len(SYMBOLS)}", lambda x: 1 <= x <= len(SYMBOLS))]

_EPSILON = 0.01
_EMBEDDING_GROUP = 16
_SMALLEST_EXPONENT = 0.1  # per bohr
_PASSES_BESIDE_THE_TANGENTS = 17  # value, Laplacian, ten moves and a refresh, and the gradients


class Generated(NamedTuple):
    """All that depends on the molecule but not on the electrons' positions."""

    projections: Array  # (nuclei, 6, 3)
    gates: Array  # (electrons, nuclei, width)
    exponents: Array  # (nuclei, EXPONENTIALS), per bohr
    envelopes: dict[str, Array]  # as in `OrbitalParameters`
    readouts: dict[str, Array]


class Orbformer(nn.Module):
    """A transformer over electrons, read out by orbitals that are generated from the nuclei.

    With `single_molecule`, the generator's outputs are parameters, and it is left out.
    """

    layers: Count = 4
    heads: Count = 8
    head_width: Width = 32
    determinants: Count = 16
    generator_layers: Count = 3  # with none, H2 would have the nodes of its triplet
    nuclear_width: Width = 64
    orbital_width: Width = 128
    elements: Element = 10
    determinant_penalty: NotNegative = 1e-3
    single_molecule: bool = False

    def __call__(self, system: System, r: Value) -> Psi:
        """psi at one configuration `r` of shape (electrons, 3), in bohr."""
        sign, log_abs = ops.determinant_sum(self.orbitals(system, r))
        return Psi(sign, log_abs + self._jastrow(system, r))

    def penalised(self, system: System, r: Array) -> tuple[Array, Array]:
        """The penalty grows as some determinants come to outweigh the others."""
        psi, balance = determinant_sum_and_balance(jnp.asarray(self.orbitals(system, r)))
        return psi.log_abs + self._jastrow(system, r), -self.determinant_penalty * balance

    @nn.compact
    def orbitals(self, system: System, r: Value) -> Value:
        """The (determinants, electrons, orbitals) matrices. Padding is that of the identity."""
        made: Generated = self.get_variable(GENERATED, "molecule") or self.prepare(system)
        with Part.FEATURES.scope():
            features = for_each_electron(functools.partial(_features, system, made), r)
            u = ops.sum(dense("features", self.width)(features) * made.gates, 1)
            u = _norm(in_groups(u, _EMBEDDING_GROUP), 1.0).reshape(u.shape)
            h = dense("embedding", self.width, True)(_norm(u))
        for layer in range(self.layers):
            h = _Block(self.heads, name=f"layer_{layer}")(system, r, h)
        return self._read_out(system, made, r, h)

    @nn.compact
    @Part.ORBITALS.scope()
    def prepare(self, system: System, as_weights: Callable = jnp.asarray) -> Generated:
        """`as_weights` gives a matrix the type of the dense layers' own."""
        dtype, n_nuclei = system.coords.dtype, len(system.coords)
        nuclei, envelopes, readouts = self._orbital_parameters(system)
        projections = jnp.asarray(dense("projections", 18)(nuclei))
        spins = self.param("spins", TABLE, (2, self.width), dtype)
        gates = spins[:, None] + dense("nuclear_gate", self.width, True)(nuclei)
        gates = jax.nn.sigmoid(gates * 0.5**0.5) * (system.charges > 0)[:, None]
        table = self.param("exponents", _first_exponents, (self.elements, EXPONENTIALS), dtype)
        exponents = jnp.asarray(table)[jnp.maximum(system.charges.astype(int) - 1, 0)]
        return Generated(
            projections.reshape(n_nuclei, 6, 3) * 3**-0.5,
            gates[np.repeat([0, 1], [system.n_up, system.n_down])],
            _SMALLEST_EXPONENT + jax.nn.softplus(exponents),
            envelopes,
            jax.tree.map(as_weights, readouts),
        )

    @property
    def width(self) -> int:
        return self.heads * self.head_width

    @property
    def has_penalty(self) -> bool:
        return self.determinant_penalty > 0 and self.determinants > 1

    @property
    def is_transferable(self) -> bool:
        return not self.single_molecule

    @nn.nowrap
    def can_adopt(self, option: str, theirs: object) -> bool:
        return option == "determinant_penalty" or (option, theirs) == ("single_molecule", False)

    @nn.nowrap
    def check(self, molecule: Molecule) -> None:
        """Refuse a molecule that the tables have no rows for."""
        n_electrons, n_nuclei = molecule.n_up + molecule.n_down, len(molecule.symbols)
        needed = max(molecule.numbers.max(), -(-n_electrons // n_nuclei))
        if needed > self.elements:
            raise InputError(
                f"Orbformer has tables up to {SYMBOLS[self.elements - 1]}, and an atom of "
                f"{usual_formula(molecule)} has {needed} protons or electrons. "
                + (f"Set ansatz.elements={needed}." if needed <= len(SYMBOLS) else "Use another.")
            )

    @nn.nowrap
    def work(self, n_electrons: int, n_nuclei: int) -> int:
        """Multiply-adds for one walker in a training step, from the largest products alone."""
        n, m, d, k, w = n_electrons, n_nuclei, self.width, self.determinants, self.orbital_width
        network = self.layers * (6 * n * d * d + 4 * n * n * d) + k * n * n * (d + n)
        embedding = (3 + _PASSES_BESIDE_THE_TANGENTS) * n * m * 40 * d
        # The generator runs once for all walkers, but KFAC needs each one's backward pass.
        generator = self.generator_layers * n * m * w * (3 * w + m) + 4 * n * m * w * w
        generator += 2 * n * w * k * d
        return (3 * n + _PASSES_BESIDE_THE_TANGENTS) * network + embedding + 3 * generator

    @nn.nowrap
    def adopt(self, source: Self, params: Params, system: System) -> Params:
        """For the same psi. Under `single_molecule`, the generator's outputs become parameters."""
        if source.single_molecule == self.single_molecule:
            return params
        made: Any = self._generator(parent=None).apply(
            {"params": cast(Params, params["generator"])}, system
        )
        own = {name: x for name, x in params.items() if name != "generator"}
        for spin in system.spin_channels:
            own[f"envelope_{spin}"] = made.envelopes[spin]
            own[f"readout_{spin}"] = {"kernel": made.readouts[spin]}
        return own | {"nuclei": made.nuclei}

    @nn.nowrap
    def _generator(self, **place: Any) -> Generator:
        widths = self.nuclear_width, self.orbital_width, self.width
        return Generator(self.elements, self.generator_layers, *widths, self.determinants, **place)

    def _orbital_parameters(self, system: System) -> OrbitalParameters:
        if not self.single_molecule:
            return self._generator(name="generator")(system)
        start = OrbitalParameters(jnp.zeros(()), {}, {})
        if self.is_initializing():
            start, _ = self._generator(parent=None).init_with_output(self.make_rng(), system)

        def free(name: str, value: ArrayLike, *shape: int) -> Array:
            return self.param(name, nn.initializers.constant(value), shape, system.coords.dtype)

        n_nuclei, columns = len(system.coords), self.determinants * system.n_electrons
        shape = n_nuclei * EXPONENTIALS, columns
        envelopes = {
            spin: free(f"envelope_{spin}", start.envelopes.get(spin, 0), *shape)
            for spin in system.spin_channels
        }
        nuclei = free("nuclei", start.nuclei, n_nuclei, self.nuclear_width)
        return OrbitalParameters(nuclei, envelopes, start.readouts)

    @Part.ORBITALS.scope()
    def _read_out(self, system: System, made: Generated, r: Value, h: Value) -> Value:
        exponentials = for_each_electron(functools.partial(_exponentials, system, made), r)
        identity = ones = None
        if system.present is not None:
            ones = jnp.tile(~system.present, self.determinants).astype(r.dtype)
            identity = np.tile(np.eye(system.n_electrons, dtype=bool), self.determinants) * ones
        blocks, envelopes = [], []
        for spin, rows in system.spin_channels.items():
            envelope = exponentials[rows] @ made.envelopes[spin]
            envelopes.append(envelope if identity is None else envelope + identity[rows])
            if self.single_molecule:
                init = nn.initializers.constant(made.readouts.get(spin, 0))
                layer = Dense(envelope.shape[1], False, kernel_init=init, name=f"readout_{spin}")
                blocks.append(layer(h, rows=rows))
            else:
                product = DenseOp(None, 1.0, lambda y: y, rows)
                blocks.append(product(made.readouts[spin], ones, [h], None, None))
        return orbital_matrices(blocks, envelopes)

    @nn.compact
    def _jastrow(self, system: System, r: Value) -> Value:
        return ExponentialJastrow(name="jastrow")(system, r)


class _Block(nn.Module):
    """Gated attention that fades with distance, then one tanh layer; each is a residual branch."""

    heads: int

    @nn.compact
    def __call__(self, system: System, r: Value, h: Value) -> Value:
        n, width = h.shape
        x, normal = _norm(h), nn.initializers.normal(width**-0.5)
        names = "query", "key", "value", "gate"
        layers = [dense(name, width, name == "gate", kernel_init=normal) for name in names]
        query, key, value, gate = (y.reshape(n, self.heads, -1) for y in side_by_side(layers, x))
        first_slopes = nn.initializers.constant(np.logspace(-2, 3, self.heads, base=2))
        slopes = self.param("slopes", first_slopes, (self.heads,), r.dtype)
        bias = DistanceBias(r, jnp.abs(slopes), system.present)
        attended = gated_attention(query, key, value, gate, bias).reshape(n, width)
        h = dense("output", width)(attended, residual=h)
        return dense("mlp", width, True, activation=ops.tanh)(_norm(h), residual=h)


def _norm(x: Value, epsilon: float = _EPSILON) -> Value:
    ones = jnp.ones(x.shape[-1], x.dtype)
    return layer_norm(x, ones, jnp.zeros_like(ones), epsilon)


def _features(system: System, made: Generated, r: Array) -> Array:
    """(electrons, nuclei, 40), all of which decay with the distance."""
    d = real_displacements(system, r)
    t = decays(length(d, system.softening), (1, 3), (2, 4))
    projected = jnp.sum(made.projections * d[:, :, None], -1)
    parts = t, scaled_by_each(t, d), scaled_by_each(jnp.roll(t, 2, -1), projected)
    return jnp.concatenate(parts, -1)


def _exponentials(system: System, made: Generated, r: Array) -> Array:
    """(electrons, nuclei * EXPONENTIALS), and zero in a row of padding."""
    distances = length(real_displacements(system, r), system.softening)
    values = jnp.exp(-made.exponents * distances[..., None]).reshape(len(r), -1)
    if system.has_holes:
        holes = jnp.asarray(hole_exponents(system, distances))
        values *= jnp.exp(jnp.sum(holes, 1, where=~has_inner_shell(system)))[:, None]
    return values if system.present is None else values * system.present[:, None]


def _first_exponents(key: Array, shape: tuple[int, int], dtype: DTypeLike) -> Array:
    """Such that the m-th exponent of element Z is Z / m, or 1 if that is more."""
    exponents = np.maximum(np.arange(1, shape[0] + 1)[:, None] / np.arange(1, shape[1] + 1), 1)
    return jnp.asarray(np.log(np.expm1(exponents - _SMALLEST_EXPONENT)), dtype)
