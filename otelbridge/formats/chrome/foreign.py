"""Other producers' Chrome traces as spans and samples."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress

import numpy as np
from msgspec import Raw

from otelbridge.formats.chrome import pairs
from otelbridge.formats.chrome.events import (
    NO_ARGS,
    EventScanner,
    TraceEvent,
    arguments,
    is_empty,
    nanoseconds,
)
from otelbridge.formats.chrome.pairs import Flows, Half, match_halves, unmatched
from otelbridge.formats.chrome.threads import Threads
from otelbridge.formats.loose_json import BAD_RECORD
from otelbridge.formats.reading import EPOCH_NS, TIME_LIMIT_NS, Reading
from otelbridge.formats.span_tree import Slices, SpanTree, column
from otelbridge.model import CATEGORY, UNFINISHED, Attributes, Sample, Span, whole_number

SERIES = "otelbridge.series"

_PROFILER_STEP = re.compile(r"ProfilerStep ?#(\d{1,18})")
_FLOW_PHASES = {"s": pairs.START, "t": pairs.STEP, "f": pairs.FINISH}
_MEANINGLESS = {
    **dict.fromkeys("NOD", "object events"),
    **dict.fromkeys("Vv", "memory dumps"),
    **dict.fromkeys("()=", "context events"),
    "P": "stack samples",
    "c": "clock sync events",
}


class ForeignTrace:
    def __init__(self, scanner: EventScanner, reading: Reading, has_step_numbers: bool) -> None:
        self._scanner, self._reading = scanner, reading
        self._has_step_numbers = has_step_numbers
        self._threads = Threads()
        self._slices = Slices()
        self._categories: list[str | None] = []
        self._args: list[Raw] = []  # They are decoded only as each span is yielded.
        self._end_args: dict[int, Raw] = {}
        self._unfinished: set[int] = set()
        self._strings: dict[object, str] = {None: ""}
        self._halves: dict[int, list[Half]] = {}
        self._async_halves: dict[tuple[int, Hashable], list[Half]] = {}
        self._flows = Flows()
        self._counters: list[tuple[str, int, int, Attributes, float]] = []
        self._handlers: dict[str, Callable[[TraceEvent], object]] = {
            "X": self._complete,
            "B": self._begin_or_end,
            "E": self._begin_or_end,
            "C": self._counter,
            "M": self._threads.describe,
            **dict.fromkeys("iIR", self._instant),
            **dict.fromkeys("benSTpF", self._async),
            **dict.fromkeys(_FLOW_PHASES, self._flow),
        }

    def read(self, lists: Iterable[list[TraceEvent]]) -> Iterator[Span | Sample]:
        handler, other = self._handlers.get, self._other
        for events in lists:
            self._reading.progress(0.3 * self._scanner.fraction)
            for index, event in enumerate(events):
                try:
                    handler(event.ph, other)(event)
                except BAD_RECORD as error:
                    self._scanner.damaged(index, error)
        shift_ns = self._shift(*self._close_halves())
        lanes = self._threads.lanes(self._scanner)
        tree = SpanTree(self._slices, lanes)
        tree.nest()
        self._flows.link(tree, self._reading)
        self._flows = Flows()
        tree.divide_into_steps(self._steps())
        yield from tree.spans(self._attributes, self._reading, shift_ns)
        for name, lane, time_ns, attributes, value in self._counters:
            yield Sample(name, max(0, time_ns + shift_ns), value, attributes, lanes[lane].resource)

    def _shared(self, text: object) -> str:
        """Interns the names that millions of events repeat."""
        return self._strings.get(text) or self._strings.setdefault(text, str(text))

    def _add(self, event: TraceEvent, lane: int, start_ns: int, end_ns: int) -> int:
        self._categories.append(self._shared(event.cat))
        self._args.append(event.args.copy())
        row = self._slices.add(self._shared(event.name), lane, start_ns, end_ns)
        if event.bind_id is not None and (event.flow_in or event.flow_out):
            phase = pairs.STEP if event.flow_in else pairs.START
            phase = phase if event.flow_out else pairs.FINISH
            self._flows.add(event.bind_id, phase, lane, start_ns, False, row)
        return row

    def _complete(self, event: TraceEvent) -> None:
        start_ns = nanoseconds(event.ts)
        duration_ns = -1000 if event.dur is None else nanoseconds(event.dur)
        lane = self._threads.lane(event.pid, event.tid)
        if duration_ns >= 0:
            self._add(event, lane, start_ns, start_ns + duration_ns)
        elif duration_ns == -1000:  # Chrome and Perfetto write this for an unfinished slice.
            self._unfinished.add(self._add(event, lane, start_ns, start_ns))
        else:
            raise ValueError("its duration is negative")

    def _instant(self, event: TraceEvent) -> None:
        time_ns = nanoseconds(event.ts)
        self._add(event, self._threads.lane(event.pid, event.tid), time_ns, time_ns)

    def _half(self, event: TraceEvent, lane: int) -> Half:
        time_ns, name = nanoseconds(event.ts), self._shared(event.name)
        if event.ph in "BbS":
            return Half(time_ns, name, row=self._add(event, lane, time_ns, time_ns))
        return Half(time_ns, name, args=None if event.args == NO_ARGS else event.args.copy())

    def _begin_or_end(self, event: TraceEvent) -> None:
        lane = self._threads.lane(event.pid, event.tid)
        self._halves.setdefault(lane, []).append(self._half(event, lane))

    def _async(self, event: TraceEvent) -> None:
        operation = self._shared(event.cat), event.scope, str(_id(event))
        lane = self._threads.async_lane(event.pid, operation, event.cat or self._shared(event.name))
        if event.ph in "nTp":
            time_ns = nanoseconds(event.ts)
            self._add(event, lane, time_ns, time_ns)
        else:
            half = self._half(event, lane)
            self._async_halves.setdefault((lane, operation), []).append(half)

    def _flow(self, event: TraceEvent) -> None:
        process = str(event.pid) if event.id2 and "local" in event.id2 else None
        self._flows.add(
            (self._shared(event.cat), self._shared(event.name), _id(event), process),
            _FLOW_PHASES[event.ph],
            self._threads.lane(event.pid, event.tid),
            nanoseconds(event.ts),
            event.ph == "f" and event.bp != "e",
        )

    def _counter(self, event: TraceEvent) -> None:
        time_ns = nanoseconds(event.ts)
        name = self._shared(event.name if event.id is None else f"{event.name} {event.id}")
        lane = self._threads.lane(event.pid, event.tid)
        for series, value in arguments(event.args).items():
            try:
                attributes = {} if series in (name, "value") else {SERIES: series}
                self._counters.append((name, lane, time_ns, attributes, float(value)))
            except (TypeError, ValueError):
                self._reading.ignored("counter values that are not numbers")

    def _other(self, event: TraceEvent) -> None:
        if event.ph:
            self._reading.ignored(_MEANINGLESS.get(event.ph, "events of unknown phase"))
        elif not is_empty(event):
            raise ValueError("it has no `ph`")

    def _close_halves(self) -> tuple[int, int]:
        """Gives every begin its end. Returns the trace's first and last time."""
        for halves in self._halves.values():
            self._close(halves)
        across_processes: dict[Hashable, list[Half]] = {}
        for (_, operation), halves in self._async_halves.items():
            by_name: dict[str, list[Half]] = {}
            named = all(half.name for half in halves)
            for half in halves:
                by_name.setdefault(half.name if named else "", []).append(half)
            for name, same in by_name.items():
                self._close(same)
                if left := unmatched([same]):
                    across_processes.setdefault((operation, name), []).extend(left)
        for halves in across_processes.values():
            self._close(halves)
        left = unmatched([*self._halves.values(), *across_processes.values()])
        self._halves, self._async_halves = {}, {}
        self._unfinished.update(half.row for half in left if half.row is not None)
        self._reading.ignored("ends with no begin", sum(half.row is None for half in left))
        first_ns, last_ns = self._extent()
        for row in self._unfinished:
            self._slices.ends[row] = max(last_ns, self._slices.starts[row])
        return first_ns, last_ns

    def _extent(self) -> tuple[int, int]:
        """The first and last time on the clock that most events use: the epoch, or another."""
        counted = column([counter[2] for counter in self._counters])
        starts = np.append(column(self._slices.starts), counted)
        if not len(starts):
            return EPOCH_NS, EPOCH_NS
        from_epoch = bool(2 * np.count_nonzero(starts >= EPOCH_NS) >= len(starts))
        if strays := np.count_nonzero((starts >= EPOCH_NS) != from_epoch):
            self._reading.fault(f"events on another clock than the rest, and misplaced: {strays:,}")
        times = np.append(starts, column(self._slices.ends))
        times = times[(times >= EPOCH_NS) == from_epoch]
        return int(times.min()), int(times.max())

    def _close(self, halves: list[Half]) -> None:
        for begin, end in match_halves(halves):
            assert begin.row is not None
            self._slices.ends[begin.row] = end.time_ns
            if end.args is not None:
                self._end_args[begin.row] = end.args

    def _shift(self, first_ns: int, last_ns: int) -> int:
        base_ns = 0
        if last_ns < EPOCH_NS:
            for key, unit_ns in ("baseTimeNanoseconds", 1), ("beginningOfTime", 1000):
                with suppress(TypeError, *BAD_RECORD):
                    stated_ns = int(self._scanner.metadata(key)) * unit_ns
                    base_ns = stated_ns if 0 < stated_ns < TIME_LIMIT_NS else base_ns
        return base_ns + self._reading.shift(first_ns + base_ns, last_ns + base_ns)

    def _steps(self) -> dict[int, int]:
        """Step numbers by row, from PyTorch's names or from JAX's and TensorFlow's `step_num`."""
        names = self._slices.names
        numbers = {
            name: int(match[1])
            for name in self._strings.values()
            if (match := _PROFILER_STEP.fullmatch(name))
        }
        if numbers:
            rows = (row for row, name in enumerate(names) if name in numbers)
            mirrored = "gpu_user_annotation"
            return {row: numbers[names[row]] for row in rows if self._categories[row] != mirrored}
        steps = {}
        for row, raw in enumerate(self._args if self._has_step_numbers else ()):
            if b'"step_num"' in bytes(raw):
                number = whole_number(arguments(raw).get("step_num"))
                if number is not None:
                    steps[row] = number
        return steps

    def _attributes(self, row: int) -> Attributes:
        attributes = arguments(self._args[row])
        if row in self._end_args:
            attributes.update(arguments(self._end_args[row]))
        if category := self._categories[row]:
            attributes[CATEGORY] = category
        if row in self._unfinished:
            attributes[UNFINISHED] = True
        return attributes


def _id(event: TraceEvent) -> Hashable:
    return next(iter(event.id2.values())) if event.id2 else event.id
