"""The operation counts that Pallas kernels declare, which a compiled program no longer shows."""

import re
from collections.abc import Iterator, Sequence

from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from nnvmc.profiling.costs import Declared
from nnvmc.profiling.hlo import Instruction

Estimate = tuple[str | None, list[list[int]], int]  # a kernel's name, result shapes and operations


def cost_estimates(jaxpr: Jaxpr) -> list[Estimate]:
    return [
        (
            equation.params["name"],
            [list(x.aval.shape) for x in equation.outvars if isinstance(x.aval, ShapedArray)],
            estimate.flops + estimate.transcendentals,
        )
        for equation in _equations(jaxpr)
        if equation.primitive.name == "pallas_call"
        and (estimate := equation.params["cost_estimate"])
    ]


def declared_flops(kernels: Sequence[Estimate]) -> Declared:
    """Matches the estimates to instructions, by name and result shapes."""

    def lookup(instruction: Instruction) -> float | None:
        scopes = re.split(r"[/()]", instruction.op_name)
        dims = [list(shape.dims) for shape in instruction.shapes]
        counts = {
            count
            for name, results, count in kernels
            # Mosaic GPU appends its scratch memory to the results.
            if (name or "pallas_call") in scopes and dims[: len(results)] == results
        }
        return counts.pop() if len(counts) == 1 else None

    return lookup


def _equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)
