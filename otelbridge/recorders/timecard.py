"""TimeCard: the marks of one request, which travel with it from process to process."""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

from msgspec import structs
from opentelemetry import trace as api

from otelbridge import cards
from otelbridge.cards import Branch, Strand
from otelbridge.core import ids, process, samples, spans, traces
from otelbridge.core.clock import now_ns
from otelbridge.core.context import current_context
from otelbridge.core.state import SAMPLES, SPANS, state
from otelbridge.core.track import innermost
from otelbridge.formats.values import plain, text
from otelbridge.interrupts import reraise_if_from_signal
from otelbridge.journal import codec
from otelbridge.journal.measurements import STAGE, series
from otelbridge.model import DEFAULT_FLAGS, PARENT_IS_REMOTE, Attributes, Link, Span

PICKLE_VERSION = 1


class TimeCard:
    __module__ = "otelbridge"  # the name that pickles store

    # These are OTLP's flags and the tracestate. A card has its own only if they are not the usual.
    _trace_context = DEFAULT_FLAGS, ""

    def __init__(self, id: Any, name: str = cards.DEFAULT_NAME) -> None:
        self.id = id
        self.sub_id: Any = None
        self.num_parent_timings: int | None = None
        self.timings: OrderedDict[str, float] = OrderedDict()
        self.gpus: list[tuple[Any, ...]] = []
        name = text(name)
        parent = innermost(current_context(), None, name)
        self._strand = Strand(name, plain(id), parent.trace.id, ids.new_span_id(), parent.span_id)
        # None leaves a new trace to the first bridge that the card meets.
        self._sampled = parent.trace.sampled if SPANS.live or parent.span_id else None
        self._outer_forks: tuple[tuple[Any, int | None], ...] = ()
        # For the summary: where a key does not simply follow the one before it in `timings`.
        self._follows: dict[str, tuple[str, ...]] = {}
        self._loose_ends: tuple[str, ...] | None = None  # each branch's last key, after a merge
        self._repeats = False
        self._held: list[tuple[Attributes, bytes]] = []  # These stages closed with no bridge.
        self._finished = False
        if (trace := parent.trace).details is not None:
            self._trace_context = trace.flags, trace.header()

    def record(self, key: str) -> None:
        """Marks now as `key`, which closes a stage."""
        self._mark(key, now_ns())

    def add_gpu(self, gpu: int) -> None:
        """Notes the device for the stages that follow. -1 means the CPU."""
        self.gpus.append((gpu,))
        self._strand.gpu = plain(gpu)

    def fork(self, sub_id: Any) -> TimeCard:
        """An independent copy, for one branch of the request."""
        fork = self._copy(self._strand.fork(plain(sub_id), ids.new_span_id()))
        fork._outer_forks += ((self.sub_id, self.num_parent_timings),)
        fork.sub_id, fork.num_parent_timings = sub_id, len(self.timings)
        return fork

    @staticmethod
    def merge(time_cards: Iterable[TimeCard]) -> TimeCard:
        """Joins the forks of one card. Keys from after the fork become `key-sub_id`."""
        forks = _siblings(list(time_cards))
        first, shared = forks[0], forks[0].num_parent_timings or 0
        if not first._strand.branches:
            return first
        strand, closed = Strand.merge([fork._strand for fork in forks], now_ns(), ids.new_span_id())
        merged = first._copy(strand)
        merged.sub_id, merged.num_parent_timings = first._outer_forks[-1]
        merged._outer_forks = first._outer_forks[:-1]
        merged._repeats = any(fork._repeats for fork in forks)
        merged._take_branches(forks, shared)
        merged.gpus = list(map(_merged_gpus, zip_longest(*(fork.gpus for fork in forks))))
        merged._held = list({line: (who, line) for f in forks for who, line in f._held}.values())
        for fork, branch in zip(forks, closed, strict=False):
            if not fork._finished:
                merged._export(branch, once=True)
        merged._export(closed[-1])
        merged._export_held()
        return merged

    @contextmanager
    def activate(self) -> Iterator[TimeCard]:
        """Spans made inside join this card's trace."""
        flags, header = self._trace_context
        trace_state = api.TraceState.from_header([header]) if header else None
        trace = traces.Trace(self._strand.trace_id, self._is_sampled(), flags, trace_state)
        with api.use_span(api.NonRecordingSpan(trace.span_context(self._strand.enclosing_id))):
            yield self

    def finish(self) -> None:
        """Ends the request or, on a fork, its branch. Calling it again does nothing."""
        if not self._finished:
            self._finished = True
            strand = self._strand
            close = strand.branch_span if strand.branches else strand.request_span
            self._export(close(now_ns()), once=True)
            self._export_held()

    def _mark(self, key: str, time_ns: int, links: tuple[Link, ...] = ()) -> Span | None:
        if key in self.timings:
            self._repeats = True
        elif self._loose_ends is not None:
            self._follows[key], self._loose_ends = self._loose_ends, None
        self.timings[key] = time_ns / 1e9
        stage = self._strand.mark(text(key), time_ns, ids.new_span_id(), links)
        if stage is not None:
            self._export(stage)
            self._measure(stage)
        return stage

    def _measure(self, stage: Span) -> None:
        if SAMPLES.live:
            exemplar = (f"{stage.trace_id:032x}", stage.span_id) if self._sampled else None
            samples.sample(series(STAGE, stage.name), stage.duration_ns / 1e9, exemplar)

    def _is_sampled(self) -> bool:
        if self._sampled is None and SPANS.live:
            self._sampled = traces.decide(self._strand.trace_id, self._strand.name).sampled
        return self._sampled is not False

    def _export(self, span: Span, *, once: bool = False) -> None:
        """`once` is for spans whose id every copy of the card shares."""
        if state.sampling.disabled or not self._is_sampled():
            return
        if "_trace_context" in vars(self) and span.trace_id == self._strand.trace_id:
            span.flags, span.trace_state = self._trace_context
            if span.span_id != self._strand.root_id:
                span.flags &= ~PARENT_IS_REMOTE
        if not SPANS.live:
            self._held.append((process.identity(), codec.line_of(span)))
        elif not once or spans.is_first_copy(span):
            spans.emit(span)

    def _export_held(self) -> None:
        if SPANS.live:
            held, self._held = self._held, []
            for resource, line in held:
                for span in codec.decode_spans(line, resource).spans:
                    if not spans.is_first_copy(span):
                        continue
                    if self._is_sampled():
                        spans.emit(span, foreign=True)
                    if cards.STAGE_TO in span.attributes:
                        self._measure(span)

    def _copy(self, strand: Strand) -> TimeCard:
        twin = object.__new__(type(self))
        for name, value in vars(self).items():
            vars(twin)[name] = value if name in _OWN_FIELDS else _independent(value)
        twin.timings, twin.gpus = self.timings.copy(), self.gpus.copy()
        twin._follows, twin._held = self._follows.copy(), self._held.copy()
        twin._strand, twin._finished = strand, False
        return twin

    def _take_branches(self, forks: Sequence[TimeCard], shared: int) -> None:
        keys = list(self.timings)
        own = set(keys[shared:])
        for key in own:
            del self.timings[key]
            self._follows.pop(key, None)
        loose_ends: list[str] = []
        for fork in forks:
            renamed = {key: f"{key}-{fork.sub_id}" for key in own}
            for key, before in fork._predecessors().items():
                if key in own and renamed[key] in self.timings:  # from an earlier merge
                    self._repeats = True
                elif key in own:
                    self._follows[renamed[key]] = tuple(renamed.get(k, k) for k in before)
            loose_ends += (renamed.get(key, key) for key in fork._loose_ends or keys[-1:])
        for key in keys[shared:]:
            for fork in forks:
                self.timings[f"{key}-{fork.sub_id}"] = fork.timings[key]
        self._loose_ends = tuple(dict.fromkeys(loose_ends))

    def _predecessors(self) -> dict[str, tuple[str, ...]]:
        keys = list(self.timings)
        plain_order = zip(keys, [(), *((key,) for key in keys)], strict=False)
        return {key: self._follows.get(key, before) for key, before in plain_order}

    def _gaps(self) -> Iterator[tuple[str, str, float]]:
        """Seconds from each key to those that follow it, along each branch."""
        timings = self.timings
        for key, predecessors in self._predecessors().items():
            for before in predecessors:
                gap = timings[key] - timings.get(before, timings[key])
                if gap < 0 and self._repeats:
                    yield key, before, -gap
                else:
                    yield before, key, max(gap, 0.0)

    def __getstate__(self) -> tuple[Any, ...]:
        fields = vars(self).copy()
        strand = fields.pop("_strand")
        own = {name: fields.pop(name) for name in _OWN_FIELDS if name != "_strand"}
        own["timings"] = dict(own["timings"])
        flat = structs.replace(strand, branches=tuple(map(structs.astuple, strand.branches)))
        return PICKLE_VERSION, structs.astuple(flat), tuple(own.values()), fields

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[0] > PICKLE_VERSION:
            raise ValueError("this TimeCard was pickled by a newer otelbridge")
        _, strand, own, fields = state
        vars(self).update(zip(_OWN_FIELDS, (Strand(*strand), *own), strict=True), **fields)
        self.timings = OrderedDict(self.timings)
        self._strand.branches = tuple(Branch(*branch) for branch in strand[5])


# In the order that pickles of version 1 hold them. Anything else on a card is the user's.
_OWN_FIELDS = (
    *("_strand", "id", "sub_id", "num_parent_timings", "timings", "gpus", "_sampled"),
    *("_outer_forks", "_follows", "_loose_ends", "_repeats", "_held", "_finished"),
)


def _independent(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception as error:  # A lock or a socket can only be shared.
        reraise_if_from_signal(error)
        return value


def _merged_gpus(step: Sequence[tuple[Any, ...] | None]) -> tuple[Any, ...]:
    used = [gpus for gpus in step if gpus is not None]
    return used[0] if len(set(used)) == 1 else tuple(gpu for gpus in used for gpu in gpus)


def _siblings(forks: list[TimeCard]) -> list[TimeCard]:
    """`forks` in `sub_id` order, if they can be merged."""
    if not forks:
        raise ValueError("there are no time cards to merge")
    first = forks[0]
    sub_ids = set()
    for fork in forks:
        if not isinstance(fork, TimeCard):
            raise ValueError(f"cannot merge a {type(fork).__name__}; use forks of one TimeCard")
        if fork.id != first.id:
            raise ValueError(f"cannot merge cards with different ids: {first.id!r} and {fork.id!r}")
        if fork.sub_id in sub_ids:
            raise ValueError(f"cannot merge two cards with the same sub_id: {fork.sub_id!r}")
        sub_ids.add(fork.sub_id)
        if _fork_point(fork) != _fork_point(first):
            raise ValueError(
                f"cannot merge cards from different fork points: sub_ids {first.sub_id!r} and"
                f" {fork.sub_id!r} were not forked from one card with the same timings"
            )
        if list(fork.timings) != list(first.timings):
            raise ValueError(
                "cannot merge cards with different keys:"
                f" {list(first.timings)} and {list(fork.timings)}"
            )
    try:
        return sorted(forks, key=lambda fork: fork.sub_id)
    except TypeError:
        return sorted(forks, key=lambda fork: text(fork.sub_id))


def _fork_point(card: TimeCard) -> tuple[Any, ...]:
    strand = card._strand
    return card.num_parent_timings, strand.root_id, [b.span_id for b in strand.branches[:-1]]
