"""Times one of PauliNet's convolutions among electrons, in a process of its own.

The positions are fresh walkers, and the features are random, with all 3N tangents.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from nnvmc.benchmark.stopwatch import median_ms
from nnvmc.benchmark.stored_edges import StoredEdges
from nnvmc.config.schema import Config
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import fresh_walkers
from nnvmc.errors import InputError, RunError
from nnvmc.ops import fusion
from nnvmc.ops.arithmetic import Arithmetic
from nnvmc.ops.convolution import Convolution
from nnvmc.ops.filters import Filter, Matrix
from nnvmc.ops.fusion import Parts
from nnvmc.ops.jet import Jet, Positions, Support
from nnvmc.ops.neighbours import electron_neighbours, electron_pairs
from nnvmc.runtime import parallel, xla

_TOLERANCE = 0.01  # of an array's largest entry; float16 errs by a tenth of that
_WALKERS_TO_COMPARE = 2


class _Way(NamedTuple):
    mode: Arithmetic
    in_half: bool = False  # the filters' weights
    stored: StoredEdges | None = None


def time_ideas(config: Config, n_steps: int) -> list[dict[str, object]]:
    """The convolution of jets, with one idea after another added."""
    problem = Problem.from_config(config)
    if problem.settings.ansatz.cutoff:
        raise InputError("--convolution compares sums over all pairs. Use --chains for a cutoff.")
    with problem.activated():
        bench, fused = _Bench(problem, n_steps), problem.vmc.precision.forward_laplacian
        plain = dataclasses.replace(fused, fused=False)
        ways = {
            "stored edge tangents": _Way(
                plain, False, StoredEdges(fused_basis=False, scatter=True)
            ),
            "+ fused radial basis": _Way(plain, False, StoredEdges(fused_basis=True, scatter=True)),
            "+ segment sums": _Way(plain, False, StoredEdges(fused_basis=True, scatter=False)),
            "+ scalar derivatives (twin)": _Way(plain),
        }
        if fused.fused:  # float32 weights reach the tensor cores only in pieces
            ways["+ one kernel"] = _Way(dataclasses.replace(fused, products="tf32x3"))
        if fused.half_tangents:
            ways["+ 16-bit filter weights"] = _Way(fused, in_half=True)
        return bench.compare(ways, jets=True)


def time_lists(config: Config, n_steps: int) -> list[dict[str, object]]:
    """All pairs against a neighbour list that is built in the same call, for values and jets."""
    problem = Problem.from_config(config)
    with problem.activated():
        bench, vmc, rows = _Bench(problem, n_steps), problem.vmc, []
        in_half, slots = problem.mode == "mixed", vmc.list_slots
        for jets, mode in (False, vmc.precision.sampling), (True, vmc.precision.forward_laplacian):
            ways = {"all pairs": _Way(mode, in_half)}
            if slots[0]:
                listed = dataclasses.replace(mode, list_slots=slots)
                ways[f"list of {slots[0]}"] = _Way(listed, in_half)
            rows += bench.compare(ways, jets)
        return rows


@dataclasses.dataclass(frozen=True)
class _Bench:
    problem: Problem
    n_steps: int

    def compare(self, ways: dict[str, _Way], jets: bool) -> list[dict[str, object]]:
        """A row for each way. They must all agree, or their times would mean nothing."""
        rows, first = [], None
        operands = self._operands(jets)
        for name, way in ways.items():
            function = jax.vmap(functools.partial(self._convolve, way), (None, 0, 0))
            jitted = jax.jit(function, compiler_options=xla.compiler_options())
            compiled = jitted.lower(*operands).compile()
            results = [np.float64(x[:_WALKERS_TO_COMPARE]) for x in compiled(*operands)]
            for x, y in zip(results, first := first or results, strict=True):
                if not np.abs(x - y).max() <= _TOLERANCE * np.abs(y).max():
                    raise RunError(f"The convolution gives another result with {name!r}.")
            plan: Any = compiled.memory_analysis()
            rows.append(
                {
                    "way": name,
                    "pass": "jets" if jets else "values",
                    "ms": median_ms(functools.partial(compiled, *operands), self.n_steps),
                    "temporary_bytes": plan.temp_size_in_bytes,
                    "precision": self.problem.mode,
                    "kernels": self.problem.vmc.precision.kernels,
                    "device": parallel.device_name(),
                }
            )
        return rows

    def _convolve(
        self, way: _Way, weights: Sequence[dict[str, Filter]], r: jax.Array, arrays: Parts
    ) -> Parts:
        system, cutoff = self.problem.molecule.system(r.dtype), self.problem.settings.ansatz.cutoff
        with way.mode.scope():
            near, filters = electron_neighbours(system, r, cutoff), weights[way.in_half]
            if len(arrays) == 1:
                return fusion.parts(Convolution(cutoff)(filters, r, None, arrays[0], near))
            jet, h = Positions.seed(r), fusion.assemble(arrays, Support(len(r)))
            if way.stored and isinstance(h, Jet):
                return fusion.parts(way.stored(filters, jet, h, near.all_pairs))
            return fusion.parts(Convolution(cutoff)(filters, jet, None, h, near))

    def _operands(self, jets: bool) -> tuple:
        """The filters in full and in half precision, the positions, and the features."""
        problem, ansatz = self.problem, self.problem.settings.ansatz
        r = fresh_walkers(problem, problem.settings.sampler.walkers).r
        kinds = electron_pairs(problem.molecule.system(float))
        if not kinds:
            raise InputError("A convolution needs two electrons. Choose a larger molecule.")
        rng, (n_walkers, n, _), width = np.random.default_rng(0), r.shape, ansatz.filter_width
        hidden = round((ansatz.radial_functions * width) ** 0.5)

        def normal(*shape: int) -> np.ndarray:
            return rng.normal(size=shape).astype(r.dtype)

        def filters(matrix: Callable) -> dict[str, Filter]:
            return {kind: Filter(matrix(a), b, matrix(c)) for kind, (a, b, c) in drawn.items()}

        def for_each_walker(x: np.ndarray) -> jax.Array:
            return jax.numpy.broadcast_to(x, (n_walkers, *x.shape))

        shapes = (ansatz.radial_functions, hidden), (hidden,), (hidden, width)
        drawn = {kind: [normal(*shape) / 6 for shape in shapes] for kind in kinds}
        features = [normal(n, width)]
        if jets:
            kind = problem.vmc.precision.forward_laplacian.tangent_type(r.dtype)
            features += [normal(3 * n, n, width).astype(kind), normal(n, width)]
        weights = filters(Matrix), filters(Matrix.in_half)
        return jax.device_put((weights, r, tuple(map(for_each_walker, features))))
