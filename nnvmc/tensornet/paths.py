"""Contraction orders and slices, searched by cotengra (Gray and Kourtis, arXiv:2002.01935)."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from nnvmc.errors import InputError, RunError
from nnvmc.report.units import format_bytes
from nnvmc.runtime import xla
from nnvmc.storage.digest import digest
from nnvmc.storage.files import write_json

if TYPE_CHECKING:
    from cotengra import ContractionTree

BYTES = 8  # of an entry
_GREEDY_TRIALS = 64
_MOST_EXTRA_WORK = 100  # times that of the whole contraction, for slices
_MOST_SLICES = 2**24


@dataclasses.dataclass(frozen=True)
class Network:
    """Each tensor's indices, and the result's. An index appears twice in all."""

    name: str
    inputs: tuple[tuple[str, ...], ...]
    output: tuple[str, ...]
    sizes: dict[str, int]
    differentiated: bool = False  # then every intermediate is kept for the way back


@dataclasses.dataclass(frozen=True)
class Path:
    network: Network
    order: list[tuple[int, int]]  # each pair leaves the list, and its product joins at the end
    sliced: list[str]  # indices that are summed over outside the contraction
    operations: float  # multiplications and additions, over all slices
    largest_bytes: int  # of an intermediate in one slice
    working_bytes: int  # that one slice holds at once

    @property
    def slices(self) -> int:
        return math.prod(self.network.sizes[index] for index in self.sliced)

    def summary(self) -> dict[str, object]:
        figures = "operations", "largest_bytes", "working_bytes", "slices"
        return {"name": self.network.name} | {name: getattr(self, name) for name in figures}


def find_path(network: Network, cap: int, cached: bool = True) -> Path:
    """A path whose slices need at most `cap` bytes each, or a refusal."""
    whole = _remembered(network, None, cached, lambda: _search(network))
    if _working_bytes(whole, network) <= cap:
        return _as_path(whole, network)
    return _as_path(_remembered(network, cap, cached, lambda: _slice(whole, network, cap)), network)


def _search(network: Network) -> "ContractionTree":
    """The better of a random greedy search and the tensors' own order, each refined."""
    import cotengra

    greedy = cotengra.RandomGreedyOptimizer(max_repeats=_GREEDY_TRIALS, seed=0, parallel=False)
    n = len(network.inputs)
    in_turn = [(0, 1), *((0, left) for left in range(n - 2, 0, -1))]
    trees = _tree(network, in_turn), greedy.search(network.inputs, network.output, network.sizes)
    refined = [tree.subtree_reconfigure(minimize="combo", seed=0) for tree in trees]
    return min(refined, key=lambda tree: tree.combo_cost())


def _slice(whole: "ContractionTree", network: Network, cap: int) -> "ContractionTree":
    """Slice the index that saves the most memory for its work, until the rest fits."""
    tree = whole
    while (needed := _working_bytes(tree, network)) > cap:
        inner = (i for i in network.sizes if i not in network.output and i not in tree.sliced_inds)
        gains = {}
        for trial in map(tree.remove_ind, inner):
            if (saved := math.log(needed / max(_working_bytes(trial, network), cap))) > 0:
                gains[trial] = saved / (0.01 + math.log(trial.combo_cost() / tree.combo_cost()))
        tree = max(gains, key=gains.__getitem__, default=tree)
        too_slow = tree.total_flops() > _MOST_EXTRA_WORK * whole.total_flops()
        if not gains or too_slow or tree.nslices > _MOST_SLICES:
            raise InputError(
                f"The contraction of the {network.name} needs "
                f"{format_bytes(_working_bytes(whole, network))}, and slicing cannot bring it "
                f"within {format_bytes(cap)} at under {_MOST_EXTRA_WORK} times the work. Raise "
                "contract.memory_gb, or lower contract.bond, contract.layers or the active space."
            )
        tree = tree.subtree_reconfigure(minimize="combo", seed=0)
    return tree


def _working_bytes(tree: "ContractionTree", network: Network) -> int:
    """Twice the largest intermediate is added for the transposed copies of a product's operands."""
    held = tree.total_write() // tree.nslices if network.differentiated else tree.peak_size()
    return BYTES * (held + 2 * tree.max_size())


def _as_path(tree: "ContractionTree", network: Network) -> Path:
    figures = 2.0 * tree.total_flops(), BYTES * tree.max_size(), _working_bytes(tree, network)
    return Path(network, list(tree.get_path()), list(tree.sliced_inds), *figures)


def _tree(
    network: Network, order: Sequence[Sequence[int]], sliced: Sequence[str] = ()
) -> "ContractionTree":
    import cotengra

    indices = network.inputs, network.output, network.sizes
    tree = cotengra.ContractionTree.from_path(*indices, path=order, autocomplete=True)
    for index in sliced:
        tree.remove_ind_(index)
    return tree


def _remembered(
    network: Network, cap: int | None, cached: bool, search: Callable[[], "ContractionTree"]
) -> "ContractionTree":
    """Kept as JSON, because cotengra's own cache would unpickle."""
    file = xla.cache_folder() / "paths" / f"{digest(network, cap)}.json"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(file.read_text()) if cached else {}
        if stored["digest"] == digest(stored["order"], stored["sliced"]):
            return _tree(network, stored["order"], stored["sliced"])
    tree = search()
    order, sliced = tree.get_path(), list(tree.sliced_inds)
    if cached:
        with contextlib.suppress(OSError, RunError):  # a cache that cannot be written is no loss
            file.parent.mkdir(parents=True, exist_ok=True)
            write_json(file, {"order": order, "sliced": sliced, "digest": digest(order, sliced)})
    return _tree(network, order, sliced)  # as a later run will read it
