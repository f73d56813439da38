"""A reader for the text of a compiled XLA program: just enough to count and place its work."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = re.compile(r"(ENTRY )?%?([\w.-]+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%?([\w.-]+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(?:, (.*))?$")
_CALLEES = re.compile(
    r"\b(?:calls|to_apply|body|condition|(?:true|false|branch)_computations?)=(\{.*?\}|\S+)"
)
_NAME = re.compile(r"%([\w.-]+)")


class Shape(NamedTuple):
    dtype: str
    dims: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def bytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)  # pred has none
        return self.size * (int(bits[0]) if bits else 8) // 8

    @property
    def is_float(self) -> bool:
        return self.dtype[0] in "fbc"

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.dims))}]"


@dataclasses.dataclass(eq=False)
class Instruction:
    name: str
    opcode: str
    shapes: list[Shape]  # of its results, with tuples flattened
    arguments: str  # whatever stands between its parentheses
    attributes: str
    operands: list["Instruction"] = dataclasses.field(default_factory=list, repr=False)
    users: list["Instruction"] = dataclasses.field(default_factory=list, repr=False)
    callees: list["Computation"] = dataclasses.field(default_factory=list, repr=False)

    @property
    def shape(self) -> Shape:
        return self.shapes[0] if self.shapes else Shape("pred", (0,))

    @functools.cached_property
    def op_name(self) -> str:
        """JAX's name for the operation, with its scopes."""
        return self.find(r'op_name="(.*?)"')

    @property
    def target(self) -> str:
        return self.find(r'custom_call_target="(.*?)"')

    @property
    def trips(self) -> int | None:
        """How often its callees run when it runs once, if the compiler knows."""
        if self.opcode == "while":
            count = self.find(r'"known_trip_count":\{"n":"(\d+)"')
            return int(count) if count else None
        return None if self.opcode == "conditional" else 1

    def find(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""

    def nested(self) -> Iterator["Instruction"]:
        """Itself, and everything in the computations that it calls."""
        yield self
        for computation in self.callees:
            for instruction in computation.instructions:
                yield from instruction.nested()


@dataclasses.dataclass(eq=False)
class Computation:
    instructions: list[Instruction]  # operands come before their users
    root: Instruction


class Frame(NamedTuple):
    file: str
    line: int
    caller: int  # 0 for none


class Module(NamedTuple):
    name: str
    entry: Computation
    frames: dict[int, Frame]

    def stack(self, instruction: Instruction) -> Iterator[Frame]:
        """The Python calls that made an instruction, innermost first."""
        number = int(instruction.find(r"stack_frame_id=(\d+)") or 0)
        while frame := self.frames.get(number):
            yield frame
            number = frame.caller if frame.caller < number else 0


def parse(text: str) -> Module:
    """Callees are printed before their callers, so one pass links everything."""
    computations: dict[str, Computation] = {}
    local: dict[str, Instruction] = {}
    entry = current = root = ""
    for line in text.splitlines():
        if header := _HEADER.match(line):
            current, local = header[2], {}
            entry = current if header[1] else entry
        elif current and (fields := _INSTRUCTION.match(line)):
            local[fields[2]] = _instruction(fields, local, computations)
            root = fields[2] if fields[1] else root
        elif current and line.startswith("}"):
            computations[current], current = Computation(list(local.values()), local[root]), ""
    name = re.match(r"HloModule ([^\s,]+)", text)
    if not name or not entry:
        raise ValueError("not the text of an HLO module")
    return Module(name[1], computations[entry], _frames(text))


def _frames(text: str) -> dict[int, Frame]:
    def rows(table: str, pattern: str) -> list[tuple[str, ...]]:
        section = text.partition(f"\n{table}\n")[2].partition("\n\n")[0]
        return re.findall(rf"^(\d+) {pattern}", section, re.MULTILINE)

    files = {row[0]: row[1] for row in rows("FileNames", '"(.*)"')}
    places = {
        number: (files[file], int(line))
        for number, file, line in rows("FileLocations", r"\{file_name_id=(\d+).*? line=(\d+)")
    }
    frames = rows("StackFrames", r"\{file_location_id=(\d+) parent_frame_id=(\d+)")
    # Callers are printed one too high. The first frame has none, and so shows the offset.
    return {
        int(number): Frame(*places[place], int(caller) - int(frames[0][2]))
        for number, place, caller in frames
    }


def _instruction(
    fields: re.Match, local: dict[str, Instruction], computations: dict[str, Computation]
) -> Instruction:
    _, name, results, opcode, arguments, attributes = fields.groups("")
    shapes = [
        Shape(dtype, tuple(map(int, re.findall(r"\d+", dims))))
        for dtype, dims in re.findall(r"(\w+)\[(.*?)\]", results)
    ]
    instruction = Instruction(name, opcode, shapes, arguments, attributes)
    instruction.operands = [local[name] for name in _NAME.findall(arguments)]
    for operand in instruction.operands:
        operand.users.append(instruction)
    # A reduction's or a sort's `to_apply` is a rule for two scalars, not work of its own.
    if opcode in ("fusion", "call", "while", "conditional", "async-start"):
        names = _NAME.findall(" ".join(_CALLEES.findall(attributes)))
        instruction.callees = [computations[name] for name in names]
    return instruction
