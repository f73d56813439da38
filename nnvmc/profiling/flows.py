"""The arrays that one stage of a step writes and another reads."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from nnvmc.profiling.costs import Family
from nnvmc.profiling.hlo import Computation, Instruction, Module
from nnvmc.profiling.kernels import Kernel
from nnvmc.profiling.record import Flow


class _Array(NamedTuple):
    writer: Instruction
    number: int  # among its results


_Value: TypeAlias = "_Array | Sequence[_Value]"


def flows(modules: Sequence[Module], kernels: Sequence[Kernel]) -> list[Flow]:
    """The `bytes` in a step that the stage `from` writes, and exactly the other stages `to` read.

    An array counts whole, and once each time that it is both written anew and read. A program's
    arguments are nearly all parameters and curvature, so they count as the optimiser's.
    """
    totals: collections.Counter = collections.Counter()
    for module in modules:
        own = {k.name: k for k in kernels if k.program == module.name}
        reader = _Reader({name: k for name, k in own.items() if k.family != Family.CONTROL})
        reader.walk(module.entry, None)
        for array, users in reader.users.items():
            writer = own.get(array.writer.name)
            source, runs = (writer.stage, writer.runs) if writer else ("optimizer", 1)
            if others := [user for user in users if user.stage != source]:
                size = array.writer.shapes[array.number].bytes
                targets = tuple(sorted({user.stage for user in others}))
                totals[source, targets] += size * min(runs, max(user.runs for user in others))
    return [{"from": a, "to": list(b), "bytes": size} for (a, b), size in totals.most_common()]


class _Reader:
    """Follows arrays through tuples, views and loops."""

    def __init__(self, kernels: dict[str, Kernel]) -> None:
        self._kernels = kernels
        self.users: dict[_Array, list[Kernel]] = collections.defaultdict(list)

    def walk(self, computation: Computation, arguments: list[_Value] | None) -> _Value:
        values: dict[Instruction, _Value] = {}
        for instruction in computation.instructions:
            operands = [values[operand] for operand in instruction.operands]
            values[instruction] = self._value(instruction, operands, arguments)
        return values[computation.root]

    def _value(
        self, i: Instruction, operands: list[_Value], arguments: list[_Value] | None
    ) -> _Value:
        if i.name in self._kernels or (i.opcode == "parameter" and arguments is None):
            for array in _arrays(operands):
                self.users[array].append(self._kernels[i.name])
            results = [_Array(i, number) for number in range(len(i.shapes))]
            return results[0] if len(results) == 1 else results
        match i.opcode, operands:
            case "parameter", _ if arguments:
                return arguments[int(i.arguments)]
            case "tuple", _:
                return operands
            case "get-tuple-element", [elements] if not isinstance(elements, _Array):
                index = int(i.find(r"index=(\d+)"))
                return elements[index] if index < len(elements) else []
            case "while", _:  # the second pass sees what the first one carries over
                return self.walk(i.callees[-1], [self.walk(i.callees[-1], operands)])
            case "call", _:
                return self.walk(i.callees[0], operands)
            case "conditional", [_, *inputs]:
                return [self.walk(c, [x]) for c, x in zip(i.callees, inputs, strict=True)][-1]
        return operands[0] if operands else []


def _arrays(value: _Value) -> Iterator[_Array]:
    if isinstance(value, _Array):
        yield value
    else:
        for part in value:
            yield from _arrays(part)
