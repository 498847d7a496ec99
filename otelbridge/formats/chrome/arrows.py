"""Pairs the two ends of each flow arrow, whichever is written first."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Sequence
from typing import Any

from msgspec import Struct

REACH = 50_000  # In a stream, both ends of an arrow must lie within this many spans.


class Place(Struct, gc=False):
    pid: int
    tid: int
    start: int
    end: int
    later_starts: Sequence[int] = ()  # The later siblings of a run start at these times.


class Arrows:
    def __init__(self) -> None:
        # Each table has two generations, so that one assignment evicts the old entries.
        self._places: tuple[dict[int, Place], dict[int, Place]] = {}, {}
        self._waiting: tuple[dict[int, list[tuple[Place, bool]]], ...] = {}, {}
        self._age = 0
        self._ready: list[tuple[Place, Place]] = []
        self.plain_places: Any = None  # The accelerator notes here the spans that it has drawn.

    @property
    def awaited(self) -> Sequence[Collection[int]]:
        return self._waiting

    def grow_older(self, spans: int) -> None:
        self._age += spans

    def note(self, key: int, place: Place) -> None:
        self._places[0][key] = place
        self._age += 1
        for waiting in self._waiting:
            if key in waiting:
                for target, from_parent in waiting.pop(key):
                    self._join(place, target, from_parent)

    def is_placed(self, key: int) -> bool:
        return self._find(key) is not None

    def _find(self, key: int) -> Place | None:
        place = self._places[0].get(key) or self._places[1].get(key)
        if place is None and self.plain_places:
            found = self.plain_places.find((key >> 64) % 2**64, key % 2**64)
            return Place(*found) if found else None
        return place

    def is_awaited(self, key: int, tids: Container[int]) -> bool:
        """Whether an arrow waits for `key`, other than from a child on one of these lanes."""
        newer, older = self._waiting
        if key not in newer and key not in older:
            return False
        waiting = newer.get(key, []) + older.get(key, [])
        return any(not from_parent or place.tid not in tids for place, from_parent in waiting)

    def want(self, source_key: int, target: Place, *, from_parent: bool) -> None:
        if source := self._find(source_key):
            self._join(source, target, from_parent)
        else:
            self._waiting[0].setdefault(source_key, []).append((target, from_parent))

    def take(self) -> Iterator[tuple[Place, Place]]:
        """The arrows completed since the last call, each from its earlier end to its later."""
        ready, self._ready = self._ready, []
        if self._age > REACH:
            self._age = 0
            self._places, self._waiting = ({}, self._places[0]), ({}, self._waiting[0])
        return iter(ready)

    def _join(self, source: Place, target: Place, from_parent: bool) -> None:
        def is_nested(start: int) -> bool:
            reach = max(source.end, source.start + 1)
            return from_parent and source.tid == target.tid and source.start <= start < reach

        later = target.later_starts
        if source is target or (is_nested(target.start) and (not later or is_nested(later[-1]))):
            return
        for start in (target.start, *later):
            if not is_nested(start):
                end = Place(target.pid, target.tid, start, start)
                # Perfetto loses an arrow that runs back in time.
                self._ready.append((source, end) if source.start <= start else (end, source))
