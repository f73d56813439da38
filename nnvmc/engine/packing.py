"""Bin packing: molecules of many sizes into batches of a few shapes, with little padding."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nnvmc.systems.padding import Shape

Cost = Callable[[Shape], int]
"""The work of one molecule that is padded to a shape. It must grow with each of the sizes."""

_Group = frozenset[Shape]  # the sizes that share a shape


class Batch(NamedTuple):
    """The molecules of one step. Places beyond the members are empty, but cost as much."""

    shape: Shape
    places: int
    members: tuple[int, ...]


def pack(sizes: Sequence[Shape], cost: Cost, most_shapes: int, most_places: int) -> list[Batch]:
    """Batches that hold each molecule once, and that have the same places if the same shape.

    The sizes are sorted by cost and cut where that is cheapest, which is the best of all groupings
    without empty places if each size fits into the next. Single sizes then change groups for as
    long as that gains.
    """
    counts = Counter(sizes)

    @functools.cache
    def work(group: _Group) -> int:
        if not group:
            return 0
        n_batches, places = _batches(sum(counts[size] for size in group), most_places)
        return n_batches * places * cost(_envelope(group))

    ordered = sorted(counts, key=lambda size: (cost(size), size))
    batches = []
    for group in _improved(_best_cuts(ordered, work, most_shapes), work, most_shapes):
        members = [i for i, size in enumerate(sizes) if size in group]
        n_batches, places = _batches(len(members), most_places)
        # Dealt out in turn, so that each batch spans the whole of a curve.
        hands = (tuple(members[first::n_batches]) for first in range(n_batches))
        batches += [Batch(_envelope(group), places, hand) for hand in hands]
    return sorted(batches, key=lambda batch: (cost(batch.shape), batch))


def padding_share(sizes: Iterable[Shape], batches: Iterable[Batch], cost: Cost) -> float:
    """The part of the batches' work that the molecules would not need by themselves."""
    return 1 - sum(map(cost, sizes)) / sum(batch.places * cost(batch.shape) for batch in batches)


def _batches(count: int, most_places: int) -> tuple[int, int]:
    """The fewest batches for `count` molecules, and the fewest places in each."""
    n_batches = -(-count // most_places)
    return n_batches, -(-count // n_batches)


def _envelope(group: _Group) -> Shape:
    return Shape(*map(max, zip(*group, strict=True)))


def _best_cuts(ordered: list[Shape], work: Callable[[_Group], int], most: int) -> list[_Group]:
    @functools.cache
    def best(end: int, n_groups: int) -> list[_Group]:
        """For the sizes before `end`. Of equals, the first has the fewest groups."""
        options = [[frozenset(ordered[:end])]]
        for cut in range(1, end if n_groups > 1 else 0):
            options.append([*best(cut, n_groups - 1), frozenset(ordered[cut:end])])
        return min(options, key=lambda groups: sum(map(work, groups)))

    return best(len(ordered), most)


def _improved(groups: list[_Group], work: Callable[[_Group], int], most: int) -> list[_Group]:
    groups = groups + [frozenset()] * (most - len(groups))
    while True:
        gain, change = 0, {}
        for a, b in itertools.permutations(range(most), 2):
            for size in sorted(groups[a]):
                moved = {a: groups[a] - {size}, b: groups[b] | {size}}
                saving = sum(work(groups[i]) - work(group) for i, group in moved.items())
                if saving > gain:
                    gain, change = saving, moved
        if not gain:
            return list(filter(None, groups))
        groups = [change.get(i, group) for i, group in enumerate(groups)]
