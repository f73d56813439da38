"""Times a SchNet's forces with each of FlashSchNet's techniques (Li et al., arXiv:2602.13140).

The network has the paper's size and random weights. The atoms fill a ball as densely as the beads
of its protein do. Lists are built beforehand. Where plain operations on all replicas would not fit
the device, they take an equal part of them, and their time and memory are scaled up.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnvmc.benchmark.stopwatch import median_ms
from nnvmc.errors import RunError
from nnvmc.layers.precision import Precision
from nnvmc.ops import fusion
from nnvmc.ops.arithmetic import Arithmetic
from nnvmc.ops.atom_messages import AtomFilter, atom_messages, listed_distances
from nnvmc.potential.lists import longest_list, neighbour_lists
from nnvmc.potential.schnet import Messages, SchNet
from nnvmc.runtime import parallel, xla
from nnvmc.systems.units import ANGSTROM_PER_BOHR

_NETWORK = SchNet(width=128, blocks=4, radial_functions=64, cutoff=15 / ANGSTROM_PER_BOHR)
_VOLUME = 230.0  # bohr³ for each atom
_PLAIN_ARRAYS = 20  # the most that plain operations hold, each with a filter for every slot
_TOLERANCE = 0.02  # of the largest force; float16 errs by a tenth of that


@dataclasses.dataclass(frozen=True)
class _InXla:
    """Messages as plain operations, with any of the techniques that need no kernel."""

    fused_basis: bool = False
    segment_sums: bool = False
    in_half: bool = False

    def __call__(self, w: AtomFilter, coords: Array, y: Array, lists: Any, cutoff: float) -> Array:
        filters = functools.partial(self._filters, w, cutoff)
        if self.segment_sums:
            return _by_segments(filters, cutoff, coords, y, lists)
        i, j = lists
        squares = jnp.where(i == j, cutoff**2, jnp.sum((coords[i] - coords[j]) ** 2, -1))
        return jnp.zeros_like(y).at[i].add(filters(jnp.sqrt(squares)) * y[j])

    def _filters(self, w: AtomFilter, cutoff: float, distances: Array) -> Array:
        if self.fused_basis:
            basis = jax.checkpoint(lambda d: w.basis(d, cutoff))(distances)
        else:
            basis = jax.lax.optimization_barrier(
                w.basis(jax.lax.optimization_barrier(distances), cutoff)
            )
        if self.in_half:
            w, basis = jax.tree.map(lambda x: jnp.asarray(x, jnp.float16), (w, basis))
        with Arithmetic().scope():
            return w.of_basis(*basis).astype(distances.dtype)


def _by_segments(filters: Any, cutoff: float, coords: Array, y: Array, lists: Array) -> Array:
    """On the way back each atom sums its own list again, where autodiff would scatter."""

    def forward(coords: Array, y: Array, lists: Array) -> tuple[Array, tuple]:
        distances = listed_distances(coords, lists, cutoff)
        w, pull_back = jax.vjp(filters, distances)
        return jnp.sum(w * y[lists], 1), (coords, y, lists, distances, w, pull_back)

    def backward(kept: tuple, m: Array) -> tuple:
        coords, y, lists, distances, w, pull_back = kept
        along = pull_back(m[:, None] * y[lists] + m[lists] * y[:, None])[0] / distances
        by_coords = jnp.sum(along[..., None] * (coords[:, None] - coords[lists]), 1)
        return by_coords, jnp.sum(w * m[lists], 1), None

    messages = jax.custom_vjp(lambda *x: forward(*x)[0])
    messages.defvjp(forward, backward)
    return messages(coords, y, lists)


def time_techniques(n_atoms: int, replicas: int, n_steps: int) -> list[dict[str, object]]:
    xla.XlaSettings(cache=False).apply()
    rng, species = np.random.default_rng(0), np.zeros(n_atoms, np.int32)
    directions = rng.normal(size=(replicas, n_atoms, 3))
    radii = np.cbrt(rng.random((replicas, n_atoms, 1)) * n_atoms * _VOLUME * 3 / (4 * np.pi))
    coords = jnp.float32(radii * directions / np.linalg.norm(directions, axis=-1, keepdims=True))
    slots = max(int(longest_list(species, x, _NETWORK.cutoff)) for x in coords)
    lists = jax.lax.map(lambda x: neighbour_lists(species, x, _NETWORK.cutoff, slots), coords)
    edges, weights = _edges(np.asarray(lists)), _NETWORK.init(rng, 1, slots / 8)

    plain, fused = Precision(), Precision("float32", True)
    ways: dict[str, tuple[Messages, Precision]] = {
        "plain XLA": (_InXla(), plain),
        "fused basis alone": (_InXla(fused_basis=True), plain),
        "segment sums alone": (_InXla(segment_sums=True), plain),
        "16-bit filters alone": (_InXla(in_half=True), plain),
        "fused basis and segment sums": (_InXla(fused_basis=True, segment_sums=True), plain),
    }
    if fusion.is_available("auto", "float32"):
        ways["those and fused messages"] = atom_messages, fused
        ways["all four"] = atom_messages, Precision("mixed", True)

    def forces(messages: Messages, mode: Precision, coords: Array, lists: Array) -> Array:
        def energy(r: Array) -> Array:
            operands = weights, jnp.asarray(species), r, lists, mode.mode == "mixed", messages
            return _NETWORK.atom_energies(*operands).sum()

        with mode.forward_laplacian.scope(), jax.default_matmul_precision("highest"):
            return -jax.grad(energy)(coords)

    at_once = _fitting(replicas, _PLAIN_ARRAYS * lists[0].nbytes * _NETWORK.width)
    rows, first = list[dict[str, object]](), None
    for name, (messages, mode) in ways.items():
        takes_edges = isinstance(messages, _InXla) and not messages.segment_sums
        count = at_once if isinstance(messages, _InXla) else replicas
        operands = coords[:count], (edges if takes_edges else lists)[:count]
        function = jax.vmap(functools.partial(forces, messages, mode))
        compiled = (
            jax.jit(function, compiler_options=xla.compiler_options()).lower(*operands).compile()
        )
        plan: Any = compiled.memory_analysis()
        found = np.asarray(compiled(*operands))[:at_once]
        first = found if first is None else first
        if not np.abs(found - first).max() <= _TOLERANCE * np.abs(first).max():
            raise RunError(f"The potential gives other forces with {name!r}.")
        ms = median_ms(functools.partial(compiled, *operands), n_steps)
        figures = {"ms": ms, "temporary_bytes": plan.temp_size_in_bytes}
        rows.append({"way": name} | {k: x * (replicas // count) for k, x in figures.items()})
    sizes = {"atoms": n_atoms, "replicas": replicas, "edges": edges.shape[-1]}
    return [row | sizes | {"device": parallel.device_name()} for row in rows]


def _fitting(replicas: int, bytes_of_each: int) -> int:
    """The largest divisor of `replicas` that the device has room for."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)
    return max(
        n
        for n in range(1, replicas + 1)
        if not replicas % n and (n == 1 or n * bytes_of_each <= limit)
    )


def _edges(lists: np.ndarray) -> Array:
    """(replicas, 2, edges): receivers and senders, filled up with (0, 0)."""
    each = [np.stack([np.nonzero(x >= 0)[0], x[x >= 0]]) for x in lists]
    most = max(x.shape[1] for x in each)
    return jnp.array([np.pad(x, [(0, 0), (0, most - x.shape[1])]) for x in each], jnp.int32)
