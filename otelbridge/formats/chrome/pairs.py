"""Matches the halves of slices and of flows, which other producers write as separate events."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from operator import attrgetter

import numpy as np
from msgspec import Raw, Struct

from otelbridge.formats.reading import Reading
from otelbridge.formats.span_tree import NONE, SpanTree, column

START, STEP, FINISH = range(3)


class Half(Struct, gc=False):
    """A begin event, which already has its row, or an end event, which has none."""

    time_ns: int
    name: str
    row: int | None = None
    args: Raw | None = None
    matched: bool = False


def match_halves(halves: list[Half]) -> Iterator[tuple[Half, Half]]:
    """Pairs begins with ends: the latest open begin of the end's name, else the latest of all."""
    if not _already_paired(halves):
        halves = sorted(halves, key=attrgetter("time_ns"))
    opened: list[Half] = []
    by_name: dict[str, list[Half]] = {}
    ends_left = Counter(half.name for half in halves if half.row is None and half.name)
    for half in halves:
        if half.row is not None:
            opened.append(half)
            by_name.setdefault(half.name, []).append(half)
            continue
        ends_left[half.name] -= 1
        begin = _latest_open(by_name.get(half.name, [])) or _latest_open(opened)
        # An end whose begin was lost must not take one whose own end is still to come.
        if begin and (half.name in ("", begin.name) or ends_left[begin.name] <= 0):
            begin.matched = half.matched = True
            yield begin, half


def _already_paired(halves: list[Half]) -> bool:
    """Detects Clang's output, where all pairs share one id and only their order separates them."""
    return len(halves) % 2 == 0 and all(
        begin.row is not None and end.row is None and begin.time_ns <= end.time_ns
        for begin, end in zip(halves[::2], halves[1::2], strict=True)
    )


def _latest_open(begins: list[Half]) -> Half | None:
    while begins and begins[-1].matched:
        begins.pop()
    return begins[-1] if begins else None


def unmatched(groups: Iterable[list[Half]]) -> list[Half]:
    return [half for halves in groups for half in halves if not half.matched]


class Flows:
    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._points = array("q")  # Each point takes six numbers.

    def add(
        self, flow: Hashable, phase: int, lane: int, time_ns: int, or_next: bool, row: int = NONE
    ) -> None:
        number = self._numbers.setdefault(flow, len(self._numbers))
        self._points.extend((number, phase, lane, time_ns, or_next, row))

    def link(self, tree: SpanTree, reading: Reading) -> None:
        if not self._points:
            return
        points = column(self._points).reshape(-1, 6)
        flow, phase, _, time, _, _ = points.T
        # An id that is used once needs no times: a GPU's clock may run behind its launch, and one
        # graph launch has many kernels. An id that is used again is followed in order of time.
        once = np.bincount(flow, phase == START)[flow] == 1
        order = np.lexsort((phase, time, ~(once & (phase == START)), flow))
        flow, phase, lane, time, or_next, row = points[order].T
        row = np.where(row == NONE, tree.slices_at(lane, time, or_next == 1), row)
        index = np.arange(len(flow))
        latest_source = np.maximum.accumulate(index * (phase != FINISH))
        target = index[1:]
        source = np.where(once[order][1:], latest_source[:-1], index[:-1])
        joined = (flow[source] == flow[target]) & (phase[source] != FINISH)
        joined &= (phase[target] != START) & (row[source] != NONE) & (row[target] != NONE)
        source, target = source[joined], target[joined]
        tree.link(row[source], row[target])
        lone = len(flow) - len(np.union1d(source, target))
        reading.ignored("flow events with no other end or no slice", lone)
