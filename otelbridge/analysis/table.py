"""Spans as columns, with parents and links resolved to row numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from otelbridge import cards, model
from otelbridge.analysis.arrays import (
    NONE,
    Finishes,
    Flags,
    IdIndex,
    Ints,
    greatest,
    ints,
    least,
    numbered,
)
from otelbridge.model import Span

_MARKS = frozenset(
    {
        *(model.UNFINISHED, model.STEP, model.COLLECTIVE, model.RANK),
        *(model.STACK, model.DEVICE, model.HOST_TIME),
        *(cards.CARD_ID, cards.STAGE_TO, cards.SUB_ID, cards.STRAGGLER),
    }
)
_PROCESS = (
    *(model.HOST_NAME, model.PID, model.RANK),
    *(model.SERVICE_NAME, model.PROCESS_NAME, model.RUN_ID),
)
_TIME_LIMIT = 2**62 - 1  # Up to the year 2116, every difference of times fits in 64 bits.


class Edges(NamedTuple):
    source: Ints  # This span holds the link.
    target: Ints


class Table:
    """Row `i` of every column is about `spans[i]`. Parents form trees, whatever the input."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans = spans = list(spans)
        self.size = len(spans)
        self.trace, self.trace_ids = numbered([span.trace_id for span in spans])
        self.start = _times([span.start_ns for span in spans])
        self.end = np.maximum(self.start, _times([span.end_ns for span in spans]))
        self.duration = self.end - self.start

        attributes = [span.attributes for span in spans]
        self._category, self._categories = numbered(
            [str(each.get(model.CATEGORY, "")) for each in attributes]
        )
        self._having = _marked_rows(attributes)
        self._matches: dict[str, Flags] = {}
        names = [span.name for span in spans]
        mirrors = self.in_category("gpu_user_annotation$") | self.has(model.DEVICE)
        for row in np.flatnonzero(mirrors).tolist():
            names[row] += " (GPU)"  # It repeats, on the device, a span of the host.
        self.name, self.names = numbered(names)
        self.process, self.rank, self.resources = self._processes()
        self._track, self._tracks = track, tracks = numbered(
            [str(each.get(model.TRACK, "")) for each in attributes]
        )
        named = track != (tracks.index("") if "" in tracks else NONE)
        self.track = np.where(named, self.process * len(tracks) + track, NONE)

        self._index = IdIndex(self.trace, [span.span_id for span in spans])
        self.parent = self._index.find(self.trace, [span.parent_id or 0 for span in spans])
        self.after, self.batch, enclosing, continues = self._links(
            None, model.BATCH, model.ENCLOSING, model.PREVIOUS_PART
        )
        is_step = self.flags(self.having(model.STEP))[enclosing.source]
        self.enclosing = Edges(*(column[is_step] for column in enclosing))
        self._rejoin(Edges(*(column[~is_step] for column in enclosing)), continues)
        self._move_under_stages()
        _cut_cycles(self.parent)
        self._bound_traces()

    def shift(self, by_process: Ints) -> None:
        """Moves each process's times, to correct its clock."""
        self.start += by_process[self.process]
        self.end += by_process[self.process]
        self._bound_traces()

    def has(self, key: str) -> Flags:
        return self.flags(self.having(key))

    def having(self, key: str) -> Ints:
        """The rows that have the attribute `key`, which must be one of `_MARKS`."""
        return self._having[key]

    def named(self, pattern: str) -> Flags:
        if pattern not in self._matches:
            self._matches[pattern] = _matching(pattern, self.names)
        return self._matches[pattern][self.name]

    def on_track(self, pattern: str) -> Flags:
        return _matching(pattern, self._tracks)[self._track]

    def track_name(self, rows: Ints) -> Ints:
        """Numbers for the tracks' names, which unlike `track` are the same in every process."""
        return self._track[rows]

    def in_category(self, pattern: str) -> Flags:
        return _matching(pattern, self._categories)[self._category]

    def values(self, rows: Ints, key: str) -> list[Any]:
        return [self.spans[row].attributes.get(key) for row in rows.tolist()]

    def flags(self, rows: Ints) -> Flags:
        flags = np.zeros(self.size, bool)
        flags[rows] = True
        return flags

    def trace_id(self, row: int) -> str:
        """The trace id in hexadecimal, as Jaeger takes it."""
        return f"{self.spans[row].trace_id:032x}"

    def _bound_traces(self) -> None:
        self.trace_start = least(self.trace, self.start, len(self.trace_ids))
        self.trace_end = greatest(self.trace, self.end, len(self.trace_ids))

    def _move_under_stages(self) -> None:
        """Moves work under `card.activate()` from beside the stage that it ran in to under it."""
        stages, of_card = self.having(cards.STAGE_TO), self.has(cards.CARD_ID)
        stages = stages[self.parent[stages] != NONE]
        rows = np.flatnonzero((self.parent != NONE) & of_card[self.parent] & ~of_card)
        middle = self.start[rows] + self.duration[rows] // 2
        siblings = Finishes(stages, self.parent[stages], self.end[stages])
        stage = siblings.first_from(self.parent[rows], middle)
        inside = (stage != NONE) & (self.start[stage] <= middle)
        self.parent[rows[inside]] = stage[inside]

    def _processes(self) -> tuple[Ints, Ints, list[model.Attributes]]:
        resources = [span.resource for span in self.spans]
        copy, identities = numbered(map(id, resources))
        examples = greatest(copy, np.arange(self.size), len(identities)).tolist()
        resources = [resources[row] for row in examples]
        process, kinds = numbered(repr([*map(each.get, _PROCESS)]) for each in resources)
        rank = ints(whole(each.get(model.RANK)) for each in resources)[copy]
        rows = self.having(model.RANK)
        rank[rows] = ints(map(whole, self.values(rows, model.RANK)))
        one_each = greatest(process, np.arange(len(process)), len(kinds)).tolist()
        return process[copy], rank, [resources[at] for at in one_each]

    def _rejoin(self, cut: Edges, continues: Edges) -> None:
        """Joins the parts that a large profile was split into back into one trace."""
        self.parent[cut.source] = cut.target
        earlier = np.full(len(self.trace_ids), NONE)
        for source, target in (cut, continues):
            earlier[self.trace[source]] = self.trace[target]
        if (earlier == NONE).all():
            return
        _cut_cycles(earlier)
        first = np.where(earlier == NONE, np.arange(len(earlier)), earlier)
        while (first != first[first]).any():
            first = first[first]
        kept, renumbered = np.unique(first, return_inverse=True)
        self.trace = renumbered[self.trace]
        self.trace_ids = [self.trace_ids[each] for each in kept.tolist()]

    def _links(self, *kinds: str | None) -> list[Edges]:
        held = [span.links for span in self.spans]
        rows = ints(compress(range(self.size), held))
        held = list(filter(None, held))
        source = np.repeat(rows, ints(map(len, held)))
        links = [link for each in held for link in each]
        traces = dict(zip(self.trace_ids, range(self.size), strict=False)) if links else {}
        trace = ints([traces.get(link.trace_id, NONE) for link in links])
        target = self._index.find(trace, [link.span_id for link in links])
        kind = np.fromiter([link.attributes.get(model.LINK_KIND) for link in links], object)
        usable = (target != NONE) & (target != source)
        chosen = (usable & (kind == wanted) for wanted in kinds)
        return [Edges(source[each], target[each]) for each in chosen]


def whole(value: Any) -> int:
    return NONE if (number := model.whole_number(value)) is None else number


def _marked_rows(attributes: list[model.Attributes]) -> dict[str, Ints]:
    marked = np.flatnonzero(~np.fromiter(map(_MARKS.isdisjoint, attributes), bool))
    marks = [attributes[row] for row in marked.tolist()]
    present = set().union(*marks)
    return {
        key: marked[[each.get(key, False) is not False for each in marks] if key in present else []]
        for key in _MARKS
    }


def _times(times: list[int]) -> Ints:
    try:
        column = np.array(times, np.int64)
    except OverflowError:
        column = np.array(times, object)
    return column.clip(-_TIME_LIMIT, _TIME_LIMIT).astype(np.int64)


def _matching(pattern: str, texts: list[str]) -> Flags:
    return np.fromiter(map(bool, map(re.compile(pattern).match, texts)), bool)


def _cut_cycles(parent: Ints) -> None:
    """Makes a root of every span that is its own ancestor."""
    ancestor = parent.copy()
    climbing = np.flatnonzero(ancestor != NONE)
    for _ in range(len(parent).bit_length()):  # Each round doubles the distance climbed.
        ancestor[climbing] = ancestor[ancestor[climbing]]
        climbing = climbing[ancestor[climbing] != NONE]
    parent[ancestor[climbing]] = NONE
