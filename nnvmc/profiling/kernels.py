"""The kernel table: each compiled instruction with its measured time, its cost and its stage."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from nnvmc.errors import RunError
from nnvmc.profiling import costs
from nnvmc.profiling.costs import Declared, Family
from nnvmc.profiling.hlo import Computation, Instruction, Module
from nnvmc.profiling.record import Sample
from nnvmc.profiling.trace import Launch
from nnvmc.runtime.labels import LOCAL_ENERGY_STAGES, Part, Phase, locate

_Key = tuple[str, str]  # module, instruction

_TOLERATED_STRAYS = 0.02
# A line in these says less than the line that called it.
_BUILDING_BLOCKS = (
    *(f"ops/{name}.py" for name in ("dense", "fusion", "jet", "linear", "pointwise", "products")),
    *("layers/dense.py", "kernels/call.py"),
)
_NO_LAYER = re.compile(r"nnvmc_.*|body|cond|closed_call|eval_jaxpr|while|[A-Z_].*|.*->.*|")


@dataclasses.dataclass(frozen=True)
class Kernel:
    """One instruction's totals over a step. A library call may launch several device kernels."""

    program: str
    name: str
    launches: int
    turns: tuple[int, ...]  # the places of its launches among those of the step
    ms: float
    longest: Sample
    # The defaults describe a transfer between programs, as under `memory.offload=disk`.
    source: str = "outside the compiled step"  # else where it came from in Python
    shape: str = ""  # of its first result
    family: Family = Family.DATA_MOVEMENT
    work: Family = Family.DATA_MOVEMENT  # its family, were it not part of a labelled algorithm
    runs: int = 1
    phase: Phase = Phase.OPTIMIZER
    part: Part = Part.OTHER
    flops: float = 0
    vector_flops: float = 0  # as in `Launch`
    bytes: int = 0
    counted: bool = True  # False if `flops` leaves out a custom kernel that declares no count

    @property
    def stage(self) -> str:
        return LOCAL_ENERGY_STAGES[self.part] if self.phase == Phase.LOCAL_ENERGY else self.phase


class _Site(NamedTuple):
    instruction: Instruction
    origin: Instruction  # whose labels it goes by
    runs: int | None  # in a step, if the compiler knows


def kernel_table(
    modules: Sequence[Module], launches: Sequence[Launch], declared: Declared
) -> list[Kernel]:
    """Slowest first."""
    sites = {
        (module.name, site.instruction.name): site
        for module in modules
        for site in _sites(module.entry, None, 1, declared)
    }
    # A library call inside a fusion may be traced under its own name.
    fused = {
        (key[0], inner.name): key
        for key, site in sites.items()
        if site.instruction.opcode == "fusion"
        for inner in site.instruction.nested()
    }
    groups: dict[_Key, list[int]] = collections.defaultdict(list)
    for i, launch in enumerate(launches):
        key = launch.module, launch.instruction or launch.kernel
        groups[fused.get(key, key)].append(i)
    loops = {key for key in groups if key in sites and _runs_others(key, sites[key], groups)}
    shares = _share_time(launches, {i for key in loops for i in groups[key]})

    table, strays, by_name = [], 0.0, {module.name: module for module in modules}
    for key, members in groups.items():
        longest = max(members, key=shares.__getitem__)
        ms, main = sum(shares[i] for i in members) / 1e6, launches[longest]
        sample = Sample(device_kernel=main.kernel, grid=main.grid, ns=main.end - main.start)
        kernel = Kernel(*key, len(members), tuple(members), ms, sample)
        if key in sites:
            counts = collections.Counter(launches[i].kernel for i in members)
            kernel = _describe(kernel, sites[key], min(counts.values()), key in loops, declared)
            kernel = dataclasses.replace(kernel, source=_source(by_name[key[0]], sites[key].origin))
        elif key[0]:
            strays += ms
        table.append(kernel)
    if strays > _TOLERATED_STRAYS * sum(kernel.ms for kernel in table):
        raise RunError(
            "The trace names kernels that the compiled step does not, so their stages are unknown. "
            "Try without XLA_FLAGS of your own, or with a version of JAX that nnvmc lists."
        )
    return sorted(table, key=lambda kernel: -kernel.ms)


def _describe(kernel: Kernel, site: _Site, seen: int, is_loop: bool, declared: Declared) -> Kernel:
    instruction, origin, runs = site
    phase, part = locate(origin.op_name)
    kernel = dataclasses.replace(kernel, phase=phase or Phase.OPTIMIZER, part=part)
    if is_loop:
        return dataclasses.replace(kernel, family=Family.CONTROL, work=Family.CONTROL)
    return dataclasses.replace(
        kernel,
        shape=str(instruction.shape),
        family=costs.family(instruction, origin.op_name),
        work=costs.family(instruction, ""),
        runs=runs or seen,
        flops=(runs or seen) * costs.flops(instruction, declared),
        vector_flops=(runs or seen) * (costs.stated_count(instruction, "vector_flops") or 0),
        bytes=(runs or seen) * costs.bytes_moved(instruction),
        counted=not costs.is_uncounted(instruction, declared),
    )


def _sites(
    computation: Computation, loop: Instruction | None, runs: int | None, declared: Declared
) -> Iterator[_Site]:
    """Every instruction outside a fusion. One without a label takes a neighbour's or its loop's."""
    origins = {i: _origin(i, declared) for i in computation.instructions}
    for i in reversed(computation.instructions):
        origins[i] = origins[i] or next(filter(None, map(origins.get, i.users)), None)
    for i in computation.instructions:
        origins[i] = origins[i] or next(filter(None, map(origins.get, i.operands)), None)
        origin = origins[i] or loop or i
        yield _Site(i, origin, runs)
        for callee in i.callees if i.opcode != "fusion" else ():
            yield from _sites(
                callee, origin, runs * i.trips if runs and i.trips else None, declared
            )


def _origin(instruction: Instruction, declared: Declared) -> Instruction | None:
    """A fusion may span stages. It goes to the one that gives it the most work."""
    if instruction.opcode in ("parameter", "constant", "tuple", "get-tuple-element"):
        return None
    parts = instruction.nested() if instruction.opcode == "fusion" else [instruction]
    work = {
        i: (costs.own_flops(i, declared) or 0) + 1e-3 * i.shape.size
        for i in parts
        if i.opcode not in ("constant", "parameter") and locate(i.op_name)[0]
    }
    by_place: dict[tuple, list[Instruction]] = collections.defaultdict(list)
    for i in work:
        by_place[locate(i.op_name)].append(i)
    winners = max(by_place.values(), key=lambda group: sum(work[i] for i in group), default=[])
    return max(winners, key=work.__getitem__, default=None)


def _runs_others(key: _Key, site: _Site, traced: dict[_Key, list[int]]) -> bool:
    """A CPU compiles a small loop into one kernel, so only the trace can tell."""
    inner = list(site.instruction.nested())[1:]
    return site.instruction.opcode != "fusion" and any((key[0], i.name) in traced for i in inner)


def _share_time(launches: Sequence[Launch], loops: set[int]) -> list[float]:
    """Each launch's ns. Those that overlap share the time; a loop gets what its body leaves."""
    edges = [(x.start, 0, i) for i, x in enumerate(launches)]
    edges += [(x.end, 1, i) for i, x in enumerate(launches)]
    shares, running, last = [0.0] * len(launches), set[int](), 0.0
    for moment, is_end, i in sorted(edges):
        owners = running - loops or running
        for owner in owners:
            shares[owner] += (moment - last) / len(owners)
        (running.remove if is_end else running.add)(i)
        last = moment
    return shares


def _source(module: Module, origin: Instruction) -> str:
    """As in "ferminet.py:36 electron_1/dot_general": the line, the layer and the operation."""
    frames = (f for f in module.stack(origin) if not f.file.endswith(_BUILDING_BLOCKS))
    line = next((f"{PurePath(frame.file).name}:{frame.line} " for frame in frames), "")
    scopes = re.sub(r"\w+\(|\)", "", origin.op_name.partition(";")[0]).split("/")[1:]
    return line + "/".join([scope for scope in scopes if not _NO_LAYER.fullmatch(scope)][-3:])
