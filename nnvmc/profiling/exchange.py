"""What devices send each other in a step, read from the compiled programs."""

import dataclasses
from collections.abc import Iterator, Sequence

from jax.stages import Compiled

from nnvmc.profiling import hlo

_SUMS = ("all-reduce", "reduce-scatter")
_MOVES = ("all-gather", "all-to-all", "collective-")


@dataclasses.dataclass(frozen=True)
class Exchange:
    summed_bytes: int  # of the arrays that each device gives to sums over devices
    gathered_bytes: int  # of the arrays that each device ends up with in all other collectives
    collectives: int


def exchange(programs: Sequence[Compiled]) -> Exchange:
    summed = gathered = count = 0
    for program in programs:
        for instruction, runs in _with_runs(hlo.parse(program.as_text() or "").entry, 1):
            # A GPU splits a collective in two. The start has the operands, and the end the results.
            is_start, is_end = (instruction.opcode.endswith(x) for x in ("-start", "-done"))
            if instruction.opcode.startswith(_SUMS) and not is_end:
                summed += runs * sum(operand.shape.bytes for operand in instruction.operands)
                count += runs
            elif instruction.opcode.startswith(_MOVES) and not is_start:
                gathered += runs * sum(shape.bytes for shape in instruction.shapes)
                count += runs
    return Exchange(summed, gathered, count)


def _with_runs(computation: hlo.Computation, runs: int) -> Iterator[tuple[hlo.Instruction, int]]:
    """Each instruction with how often it runs; a loop of unknown length counts once."""
    for instruction in computation.instructions:
        yield instruction, runs
        for callee in instruction.callees:
            yield from _with_runs(callee, runs * (instruction.trips or 1))
