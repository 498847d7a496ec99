"""Grouped operations on columns, so that a million spans need no Python loop."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import count
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Key = TypeVar("Key", bound=Hashable)

NONE = -1  # This stands for "no row" in a column of row numbers.


def ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def numbered(keys: Iterable[Key]) -> tuple[Ints, list[Key]]:
    """A number for each key, in order of first appearance, and the key of each number."""
    numbers: dict[Key, int] = defaultdict(count().__next__)
    return ints(map(numbers.__getitem__, keys)), list(numbers)


def run_starts(*columns: NDArray[Any]) -> Flags:
    """Marks each row that differs from the one above it."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def grouped(*columns: Ints) -> Ints:
    """One number for each distinct combination of values, in their order."""
    if not len(columns[0]):
        return np.zeros(0, np.int64)
    lows = [int(column.min()) for column in columns]
    sizes = [int(column.max()) - low + 1 for column, low in zip(columns, lows, strict=True)]
    if (combinations := math.prod(sizes)) < 2**63:  # One integer can hold all columns.
        key = np.zeros(len(columns[0]), np.int64)
        for column, low, size in zip(columns, lows, sizes, strict=True):
            key = key * size + (column - low)
        if combinations <= 4 * len(key):
            return (np.cumsum(np.bincount(key) > 0) - 1)[key]
        columns = (key,)
    order = np.lexsort(columns[::-1])
    group = np.empty(len(order), np.int64)
    group[order] = np.cumsum(run_starts(*(column[order] for column in columns))) - 1
    return group


def ordinals(group: Ints, time: Ints) -> Ints:
    """0 for the earliest of each group, 1 for the next, and so on."""
    order = np.lexsort((time, group))
    place = np.arange(len(order))
    ordinal = np.empty(len(order), np.int64)
    ordinal[order] = place - np.maximum.accumulate(place * run_starts(group[order]))
    return ordinal


def greatest(group: Ints, values: Ints, size: int) -> Ints:
    result = np.full(size, -np.iinfo(np.int64).max)
    np.maximum.at(result, group, values)
    return result


def least(group: Ints, values: Ints, size: int) -> Ints:
    return -greatest(group, -values, size)


def best(group: Ints, size: int, *scores: Ints) -> Ints:
    """Each group's highest-scoring position, or NONE. Later scores break ties."""
    places = np.arange(len(group))
    for score in scores:
        within, values = group[places], score[places]
        places = places[values == greatest(within, values, size)[within]]
    return np.maximum(greatest(group[places], places, size), NONE)


def totals(group: Ints, values: Ints, size: int) -> list[int]:
    """Sums exactly, as a few spans that start at time zero would overflow 64 bits."""
    high, low = np.zeros((2, size), np.int64)
    np.add.at(high, group, values >> 32)
    np.add.at(low, group, values & 0xFFFFFFFF)
    return [(a << 32) + b for a, b in zip(high.tolist(), low.tolist(), strict=True)]


def covered(group: Ints, start: Ints, end: Ints, size: int) -> Ints:
    """The length of the union of each group's intervals."""
    order = np.lexsort((start, group))
    group, start, end = group[order], start[order], end[order]
    # Sorting the ends separately does not change how many intervals are open at any moment.
    end = end[np.lexsort((end, group))]
    fresh_from = np.where(run_starts(group), start, np.maximum(start, np.roll(end, 1)))
    lengths = np.zeros(size, np.int64)
    np.add.at(lengths, group, end - fresh_from)
    return lengths


class Finishes:
    """Finds, among the rows of a group, the one that finished nearest to a time."""

    def __init__(self, rows: Ints, group: Ints, end: Ints) -> None:
        order = np.lexsort((end, group))
        self._rows = np.append(rows[order], NONE)
        self._group = np.append(group[order], NONE)
        self._end = np.append(end[order], 0)
        sizes = np.bincount(group + 1, minlength=1)
        self._bounds = np.cumsum(np.append(sizes, 0))  # Each group starts at its bound.

    def last_by(self, group: Ints, time: Ints) -> Ints:
        return self._row_at(self._first_after(group, time) - 1, group)

    def first_from(self, group: Ints, time: Ints) -> Ints:
        return self._row_at(self._first_after(group, time - 1), group)

    def _row_at(self, place: Ints, group: Ints) -> Ints:
        return np.where(self._group[place] == group, self._rows[place], NONE)

    def _first_after(self, group: Ints, time: Ints) -> Ints:
        """Bisects every group at once."""
        low: Ints = self._bounds.take(group, mode="clip")
        high = self._bounds.take(group + 1, mode="clip")
        active = np.flatnonzero(low < high)
        while len(active):
            middle = (low[active] + high[active]) >> 1
            early = self._end[middle] <= time[active]
            low[active[early]] = middle[early] + 1
            high[active[~early]] = middle[~early]
            active = active[low[active] < high[active]]
        return low


class IdIndex:
    """Finds rows by a 64-bit id that need be unique only within its group."""

    def __init__(self, group: Ints, ids: list[int]) -> None:
        self._group, self._ids = group, np.array(ids, np.uint64)
        order = np.argsort(self._ids)
        self._sorted_ids = self._ids[order]
        keys = self._keys(group[order], self._sorted_ids)
        by_key = np.argsort(keys, kind="stable")
        self._rows, self._sorted_keys = order[by_key], keys[by_key]

    def find(self, group: Ints, ids: list[int]) -> Ints:
        wanted = np.array(ids, np.uint64)
        order = np.argsort(wanted)  # Searching in sorted order is several times faster.
        places = np.searchsorted(self._sorted_keys, self._keys(group[order], wanted[order]))
        rows = np.empty(len(ids), np.int64)
        rows[order] = self._rows.take(places, mode="clip")
        return np.where((self._ids[rows] == wanted) & (self._group[rows] == group), rows, NONE)

    def _keys(self, group: Ints, ids: NDArray[np.uint64]) -> Ints:
        """Packs the group with the id's sorted position, which is small enough to share 64 bits."""
        return np.searchsorted(self._sorted_ids, ids) * len(self._ids) + group


def topmost(low: Ints, high: Ints, priority: Ints, size: int) -> Ints:
    """For each of `size` places, the highest priority of the ranges that hold it, or NONE.

    Two blocks whose length is a power of two cover each range, and blocks are halved level by
    level, so the time does not depend on how deeply the ranges nest.
    """
    kept = high > low
    low, high, priority = low[kept], high[kept], priority[kept]
    level = np.frexp(high - low)[1] - 1
    result = np.full(size, NONE)
    for power in range(int(level.max(initial=NONE)), NONE, -1):
        length, chosen = 1 << power, level == power
        result[length:] = np.maximum(result[length:], result[:-length])
        np.maximum.at(result, low[chosen], priority[chosen])
        np.maximum.at(result, high[chosen] - length, priority[chosen])
    return result


def medians(group: Ints, values: NDArray[Any], size: int) -> NDArray[Any]:
    """The lower median of each group, and zero for an empty one."""
    count = np.bincount(group, minlength=size)
    ordered = np.append(values[np.lexsort((values, group))], 0)
    return np.where(count > 0, ordered[np.cumsum(count) - count + (count - 1).clip(0) // 2], 0)


def lower_median(values: NDArray[Any], axis: int = 0) -> Any:
    """Takes the lower middle value, so that the quicker of two ranks sets the standard."""
    middle = (values.shape[axis] - 1) // 2
    return np.partition(values, middle, axis).take(middle, axis)


def nearest_ancestor(parent: Ints, chosen: Flags) -> Ints:
    """Each row itself if it is chosen, else its nearest chosen ancestor, else NONE."""
    found = np.where(chosen, np.arange(len(parent)), parent)
    climbing = np.flatnonzero((found != NONE) & ~chosen[found])
    while len(climbing):
        found[climbing] = found[found[climbing]]
        climbing = climbing[(found[climbing] != NONE) & ~chosen[found[climbing]]]
    return found
