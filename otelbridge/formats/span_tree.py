"""Slices that have no ids, made into traces. They are kept in columns: there can be millions."""

from __future__ import annotations

import hashlib
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct, json
from numpy.typing import NDArray

from otelbridge.formats.reading import Reading, derived_id
from otelbridge.model import (
    ENCLOSING,
    LINK_KIND,
    PREVIOUS_PART,
    SOURCE_ID,
    STEP,
    TRACK,
    Attributes,
    Link,
    Span,
)

Column = NDArray[np.int64]
NONE = -1

_ODD = np.uint64(0x9E3779B97F4A7C15)  # Multiples of an odd number never collide.
_BATCH = 8192
_SAMPLED_ROWS = 1000


class Lane(Struct):
    """Slices can nest only within a lane. Several lanes may be shown as one track."""

    resource: Attributes
    track: str


class Slices:
    def __init__(self) -> None:
        self.names: list[str] = []
        self.lanes = array("q")
        self.starts = array("q")
        self.ends = array("q")

    def add(self, name: str, lane: int, start_ns: int, end_ns: int) -> int:
        """Returns the slice's row."""
        self.names.append(name)
        self.lanes.append(lane)
        self.starts.append(start_ns)
        self.ends.append(end_ns)
        return len(self.names) - 1


def column(values: Sequence[int]) -> Column:
    return np.asarray(values, dtype=np.int64)


class SpanTree:
    """Call `nest`, `link` and `divide_into_steps` as needed, in that order, and then `spans`."""

    def __init__(self, slices: Slices, lanes: Sequence[Lane]) -> None:
        self._names, self._lanes = slices.names, lanes
        self._lane, self._start, self._end = map(column, (slices.lanes, slices.starts, slices.ends))
        self._order = np.lexsort((-self._end, self._start, self._lane))  # Parents come first.
        self._parent = np.full(len(self._names), NONE)
        self._step = np.full(len(self._names), NONE)  # Each slice has the row of its step.
        self._step_numbers: Mapping[int, int] = {}
        self._sources = self._targets = column([])

    def nest(self) -> None:
        """Makes each slice the child of the innermost one that holds it whole."""
        order = self._order
        parents = array("q")
        stack: list[tuple[int, int]] = []
        current = None
        for low in range(0, len(order), _BATCH):
            rows = order[low : low + _BATCH]
            columns = rows, self._lane[rows], self._start[rows], self._end[rows]
            for row, lane, start, end in zip(*(each.tolist() for each in columns), strict=True):
                if lane != current:
                    current, stack = lane, []
                while stack and (stack[-1][1] < end or stack[-1][1] <= start):
                    stack.pop()
                parents.append(stack[-1][0] if stack else NONE)
                stack.append((row, end))
        self._parent[order] = parents

    def slices_at(self, lanes: Column, times: Column, or_next: NDArray[np.bool_]) -> Column:
        """The innermost slice at each point, or the next to begin where `or_next` is set."""
        if not len(self._order):
            return np.full(len(times), NONE)
        starts = np.sort(self._start)

        def keys(lanes: Column, times: Column) -> Column:
            return lanes * (len(starts) + 1) + np.searchsorted(starts, times, "right")

        known = keys(self._lane[self._order], self._start[self._order])
        place = np.searchsorted(known, keys(lanes, times - or_next), "right") - 1 + or_next
        rows: Column = self._order[place.clip(0, len(known) - 1)]
        rows[(place < 0) | (place == len(known)) | (self._lane[rows] != lanes)] = NONE
        return self._lasting_until(rows, times)

    def _lasting_until(self, rows: Column, times: Column) -> Column:
        """Each row, or its nearest ancestor, that has not ended by its time."""
        ends = np.append(self._end, np.iinfo(np.int64).max)  # NONE indexes the appended value.
        jumps = [np.append(self._parent, NONE)]  # Entry n leads to the ancestor 2**n levels up.
        while (ends[jumps[-1][rows]] < times).any():
            jumps.append(jumps[-1][jumps[-1]])
        for jump in reversed(jumps):
            rows = np.where(ends[jump[rows]] < times, jump[rows], rows)
        return np.where(ends[rows] < times, jumps[0][rows], rows)

    def link(self, sources: Column, targets: Column) -> None:
        """Records that each target came after its source."""
        size = max(1, len(self._names))
        pairs = np.unique((targets * size + sources)[sources != targets])
        self._targets, self._sources = np.divmod(pairs, size)

    def divide_into_steps(self, numbers: Mapping[int, int]) -> None:
        """Makes each of these rows the root of a trace, with all that ran for that step."""
        if not numbers:
            return
        self._step_numbers = numbers
        steps = column(sorted(numbers, key=lambda row: self._start[row]))
        cut = self._parent.copy()
        cut[steps] = NONE
        top = _roots(cut)
        # Work on another thread or a GPU joins the step that launched it, or else the one running.
        moment = self._start.copy()
        launched = top[self._sources] != top[self._targets]
        np.minimum.at(moment, top[self._targets[launched]], self._start[self._sources[launched]])
        loose = np.setdiff1d(np.flatnonzero(cut == NONE), steps)
        loose = np.setdiff1d(loose, top[self._parent[steps][self._parent[steps] != NONE]])
        self._assign_steps(loose, steps, moment)
        process = column([id(lane.resource) for lane in self._lanes])[self._lane]
        own_steps = _grouped(steps, process)
        if len(own_steps) > 1:  # A process that has steps of its own uses only those.
            for each, rows in _grouped(loose, process).items():
                if each in own_steps:
                    self._assign_steps(column(rows), column(own_steps[each]), moment)
        self._step[steps] = steps
        self._step = self._step[top]

    def _assign_steps(self, rows: Column, steps: Column, moment: Column) -> None:
        step = steps[(np.searchsorted(self._start[steps], moment[rows], "right") - 1).clip(0)]
        start, end = self._start[step], self._end[step]
        during = (start <= moment[rows]) & (moment[rows] < end)
        around = (self._start[rows] <= start) & (self._end[rows] > end)
        self._parent[rows] = self._step[rows] = np.where(during & ~around, step, NONE)

    def spans(
        self, attributes_of: Callable[[int], Attributes], reading: Reading, shift_ns: int
    ) -> Iterator[Span]:
        """The spans, trace by trace. `attributes_of` gives a row's attributes as a new dict."""
        if not self._names:
            return
        seed = self._seed(None if reading.placed_near_now else shift_ns, attributes_of)
        for lane in self._lanes:
            lane.resource[SOURCE_ID] = seed[:16]
        order, part, firsts = self._parts(reading.options.max_spans_per_trace)
        trace_ids = [derived_id(128, seed, row) for row in firsts]
        span_ids = np.arange(len(order), dtype=np.uint64) * _ODD + np.uint64(derived_id(64, seed))
        links = self._links(part, firsts, trace_ids, span_ids)
        parent_ids = np.where(part[self._parent] == part, span_ids[self._parent], np.uint64(0))
        parent_ids[self._parent == NONE] = 0
        names, lanes, numbers = self._names, self._lanes, self._step_numbers
        for low in range(0, len(order), _BATCH):
            reading.progress(0.3 + 0.7 * low / len(order))
            rows = order[low : low + _BATCH]
            columns = [rows, part[rows], span_ids[rows], parent_ids[rows], self._lane[rows]]
            columns += [(times[rows] + shift_ns).clip(0) for times in (self._start, self._end)]
            for row, trace, span_id, parent_id, number, start, end in zip(
                *(each.tolist() for each in columns), strict=True
            ):
                lane = lanes[number]
                attributes = attributes_of(row)
                attributes[TRACK] = lane.track
                if row in numbers:
                    attributes[STEP] = numbers[row]
                yield Span(
                    names[row],
                    trace_ids[trace],
                    span_id,
                    parent_id or None,
                    start,
                    end,
                    attributes,
                    lane.resource,
                    tuple(links.pop(row)) if row in links else (),
                )

    def _seed(self, shift_ns: int | None, attributes_of: Callable[[int], Attributes]) -> str:
        """A digest of what was parsed, so that compression and white space change no id."""
        digest = hashlib.sha256(json.encode([self._lanes, shift_ns]))
        # Simulated ranks may differ only in attributes. Decoding them all twice would be slow.
        sampled = range(0, len(self._names), len(self._names) // _SAMPLED_ROWS + 1)
        digest.update(json.encode(list(map(attributes_of, sampled)), order="sorted"))
        for low in range(0, len(self._names), _BATCH):
            digest.update(json.encode(self._names[low : low + _BATCH]))
        for each in self._lane, self._start, self._end, self._sources, self._targets:
            digest.update(each.astype("<i8").tobytes())
        return digest.hexdigest()

    def _parts(self, limit: int) -> tuple[Column, Column, list[int]]:
        """The rows in depth-first order, the trace of each row, and each trace's first row."""
        rows = np.arange(len(self._names))
        position = np.empty_like(rows)
        position[self._order] = rows
        parent = self._parent
        under_step = (parent == self._step) | (self._step[parent] != self._step)
        top = _roots(np.where(under_step, NONE, parent))
        keys = position, position[top], self._start[top], self._step != rows, self._step
        order = np.lexsort(keys)
        steps = self._step[order]
        begins = np.concatenate([[True], steps[1:] != steps[:-1]])
        begins |= (rows - np.maximum.accumulate(rows * begins)) % min(limit, len(rows)) == 0
        part = np.empty_like(rows)
        part[order] = np.cumsum(begins) - 1
        return order, part, order[begins].tolist()

    def _links(
        self, part: Column, firsts: list[int], trace_ids: list[int], span_ids: NDArray[np.uint64]
    ) -> dict[int, list[Link]]:
        links: dict[int, list[Link]] = {}

        def add(rows: Column, others: Column, attributes: Attributes) -> None:
            columns = rows.tolist(), part[others].tolist(), span_ids[others].tolist()
            for row, trace, span_id in zip(*columns, strict=True):
                links.setdefault(row, []).append(Link(trace_ids[trace], span_id, attributes))

        cut = np.flatnonzero((self._parent != NONE) & (part[self._parent] != part))
        add(cut, self._parent[cut], {LINK_KIND: ENCLOSING})
        add(self._targets, self._sources, {})
        later, earlier = column(firsts[1:]), column(firsts[:-1])
        continues = (self._step[later] == self._step[earlier]) & (self._parent[later] == NONE)
        add(later[continues], earlier[continues], {LINK_KIND: PREVIOUS_PART})
        return links


def _grouped(rows: Column, keys: Column) -> dict[int, list[int]]:
    groups: dict[int, list[int]] = {}
    for row, key in zip(rows.tolist(), keys[rows].tolist(), strict=True):
        groups.setdefault(key, []).append(row)
    return groups


def _roots(parents: Column) -> Column:
    """Each row's furthest ancestor, or itself."""
    top = np.where(parents == NONE, np.arange(len(parents)), parents)
    while not np.array_equal(higher := top[top], top):
        top = higher
    return top
