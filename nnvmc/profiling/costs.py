"""The operations, bytes and family of one run of a compiled instruction.

An operation is one floating-point addition, multiplication or elementary function. Bytes are
what a kernel must read and write at least: its operands and results, once each.
"""

import enum
import math
import re
from collections.abc import Callable, Iterable

from nnvmc.profiling.hlo import Instruction, Shape
from nnvmc.runtime.labels import Algorithm


class Family(enum.StrEnum):
    GEMM = "GEMM"
    ATTENTION = "attention"
    CONVOLUTION = "convolution"
    ELEMENTWISE = "fused elementwise"
    REDUCTION = "reduction"
    DATA_MOVEMENT = "data movement"
    LINEAR_ALGEBRA = "linear algebra"
    CUSTOM = "custom"
    CONTROL = "loop control"


Declared = Callable[[Instruction], float | None]
"""The operations that a custom kernel's author states, if any."""

_ARITHMETIC = re.compile(
    r"add|subtract|multiply|divide|remainder|power|negate|abs|sign|m(ax|in)imum|clamp|r?sqrt|cbrt|"
    r"exponential.*|log|log-plus-one|logistic|erf|sine|cosine|a?(sin|cos|tan)h?|atan2|floor|ceil|"
    r"round-.*"
)
_LOGIC = re.compile(r"select|compare|and|or|xor|not|shift-.*|is-finite")
_REDUCTION = re.compile(r"reduce|reduce-window|sort")
_SLICE = ("slice", "dynamic-slice", "gather")
_GEMM = re.compile(r"cublas\$(gemm|lt)|onednn\$matmul")
_SOLVER = re.compile(r"lapack|solver|cublas|lu_pivots")
# The leading term for an n x n matrix is this times n^3 (Golub and Van Loan).
_CUBIC = {"potrf": 1 / 3, "cholesky": 1 / 3, "getrf": 2 / 3, "geqrf": 4 / 3, "syevd": 9}


def flops(instruction: Instruction, declared: Declared) -> float:
    """Of the instruction and all that it calls. A kernel that `is_uncounted` adds nothing."""
    inner = (i for callee in instruction.callees for i in callee.instructions)
    nested = sum(flops(i, declared) for i in inner) * (instruction.trips or 1)
    return nested + (own_flops(instruction, declared) or 0)


def is_uncounted(instruction: Instruction, declared: Declared) -> bool:
    return any(own_flops(i, declared) is None for i in instruction.nested())


def own_flops(instruction: Instruction, declared: Declared) -> float | None:
    opcode, result = instruction.opcode, instruction.shape
    if _is_product(instruction):
        return _product_flops(instruction)
    if (stated := stated_count(instruction, "flops")) is not None:
        return stated
    if opcode in ("custom-call", "cholesky", "triangular-solve", "convolution", "fft"):
        known = _solver_flops(instruction.target or opcode, instruction)
        return declared(instruction) if known is None else known
    if not result.is_float:
        return 0
    if opcode == "reduce":
        return instruction.operands[0].shape.size * len(instruction.shapes)
    if opcode == "reduce-window":
        return result.size * math.prod(_integers(instruction.find(r"window=\{size=([\dx]+)")))
    return result.size if _ARITHMETIC.fullmatch(opcode) else 0


def stated_count(instruction: Instruction, name: str) -> int | None:
    """A field of the `Launch`, if the kernel is one of our own."""
    stated = instruction.target.endswith(".ptx") and instruction.find(rf"\b{name} = (\d+)")
    return int(stated) if stated else None


def _is_product(instruction: Instruction) -> bool:
    return instruction.opcode == "dot" or bool(_GEMM.search(instruction.target))


def _product_flops(product: Instruction) -> int:
    """2 m n k, and the additions that cuBLAS has taken over."""
    axes = _integers(product.find(r'lhs_contracting_dim\w+"?[=:][{\[](.*?)[}\]]'))
    length = math.prod(product.operands[0].shape.dims[axis] for axis in axes)
    return product.shape.size * (2 * length + len(product.operands) - 2)


def _solver_flops(routine: str, instruction: Instruction) -> float | None:
    shapes = [operand.shape for operand in instruction.operands]
    if re.search(r"trsm|triangular.?solve", routine, re.IGNORECASE):
        return shapes[0].dims[-1] * shapes[1].size
    for name, factor in _CUBIC.items():
        if name in routine:
            return factor * shapes[0].size * shapes[0].dims[-1]
    return 0 if re.search(r"lu_pivots|AllocateBuffer|radix_sort|RadixSort", routine) else None


def _integers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]


def bytes_moved(instruction: Instruction) -> int:
    if instruction.opcode == "fusion":
        (body,) = instruction.callees
        parameters = (i for i in body.instructions if i.opcode == "parameter")
        results = body.root.operands if body.root.opcode == "tuple" else [body.root]
        return sum(map(_read, parameters)) + sum(map(_written, results))
    if instruction.opcode == "copy-start":
        return 2 * instruction.shape.bytes
    if instruction.opcode in (*_SLICE, "dynamic-update-slice"):
        return 2 * _written(instruction)
    return _written(instruction) + sum(_total(x.shapes) for x in set(instruction.operands))


def _read(array: Instruction) -> int:
    """How much of a fusion's array its users look at."""
    touched = 0
    for user in array.users:
        is_source = user.operands[0] is array
        if user.opcode == "bitcast":
            touched += _read(user)
        elif is_source and user.opcode in _SLICE:
            touched += user.shape.bytes
        elif not (is_source and user.opcode == "dynamic-update-slice"):  # that works in place
            return _total(array.shapes)
    return min(touched, _total(array.shapes)) if array.users else _total(array.shapes)


def _written(result: Instruction) -> int:
    if result.opcode == "bitcast":
        return _written(result.operands[0])
    if result.opcode == "dynamic-update-slice":
        return result.operands[1].shape.bytes
    # cuBLAS's second result is a workspace, which it hardly touches.
    return result.shape.bytes if "cublas" in result.target else _total(result.shapes)


def _total(shapes: Iterable[Shape]) -> int:
    return sum(shape.bytes for shape in shapes)


def family(instruction: Instruction, op_name: str) -> Family:
    """By the algorithm that `op_name` is labelled with, or else by the heaviest kind of work."""
    if algorithms := Algorithm.within(op_name):
        return Family[algorithms[-1].name]
    parts = list(instruction.nested())
    if any(_is_product(i) or i.opcode == "convolution" for i in parts):
        return Family.GEMM
    if any(_SOLVER.search(i.target) or i.opcode in ("cholesky", "triangular-solve") for i in parts):
        return Family.LINEAR_ALGEBRA
    if any(_REDUCTION.fullmatch(i.opcode) or "sort" in i.target.lower() for i in parts):
        return Family.REDUCTION
    if any(i.target for i in parts):
        return Family.CUSTOM
    # Arithmetic on scalars only works out addresses.
    arrays = [i.opcode for i in parts if i.shape.dims or not instruction.shape.dims]
    if any(_ARITHMETIC.fullmatch(opcode) or _LOGIC.fullmatch(opcode) for opcode in arrays):
        return Family.ELEMENTWISE
    return Family.DATA_MOVEMENT
