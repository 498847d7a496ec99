"""Moves a PyTorch profile's spans into the traces of the steps that ran them."""

from __future__ import annotations

from bisect import bisect_right
from functools import cache
from typing import NamedTuple

from otelbridge.core import traces
from otelbridge.core.clock import ANCHOR_NS, now_ns
from otelbridge.integrations._common import relink, shift_from_wall_clock
from otelbridge.journal import codec
from otelbridge.model import CATEGORY, PID, PROCESS_NAME, STEP, TRACK, Span
from otelbridge.recorders import steps

_ON_DEVICE = {"kernel", "gpu_memcpy", "gpu_memset", "gpu_user_annotation", "cuda_sync"}


class _Host(NamedTuple):
    """A step's span, or a timeline's span inside it. Times leave out the timeline's offset."""

    start_ns: int
    end_ns: int
    span_id: int
    step: steps.Step
    inner: list[_Host]  # in order of start


def placed_under_steps(profile: list[Span]) -> list[Span]:
    """The spans to export. What ran outside any step stays in the profile's own traces."""
    spans = [span for span in profile if PID in span.resource]  # not the profiler's own marks
    if not spans:
        return []
    _shift(spans, shift_from_wall_clock(None))
    hosts = _hosts(min(span.start_ns for span in spans))
    homes = _adopt(spans, hosts)
    if homes:
        spans = _without_profiler_steps(spans)
    keeps = cache(lambda trace_id: traces.decide(trace_id, "ProfilerStep").sampled)
    kept = {}
    for span in spans:
        home = homes.get(span.span_id)
        if home.step.span.trace.sampled if home else keeps(span.trace_id):
            kept[span.span_id] = span
            _dress(span, home)
    relink(kept.values(), kept)
    return list(kept.values())


def _adopt(spans: list[Span], hosts: list[_Host]) -> dict[int, _Host]:
    """Sets parents. `spans` lists parents before their children."""
    homes: dict[int, _Host] = {}
    parents = {span.parent_id for span in spans}
    # The device comes last: a kernel runs late, and belongs where it was launched.
    for span in sorted(spans, key=_on_device):
        if _is_profiler_step(span):
            continue
        launches = (homes.get(link.span_id) for link in span.links if _on_device(span))
        home = next(filter(None, launches), None)
        if home is None and span.parent_id in homes:
            homes[span.span_id] = homes[span.parent_id]
            continue
        # One that outlasts its step stays out of it only if its children may fit.
        home = home or _holding(hosts, span.start_ns, span.end_ns)
        if home is None and span.span_id not in parents:
            home = _holding(hosts, span.start_ns, span.start_ns)
        if home:
            homes[span.span_id], span.parent_id = home, home.span_id
    return homes


def _holding(hosts: list[_Host], start_ns: int, end_ns: int) -> _Host | None:
    found = None
    while place := bisect_right(hosts, start_ns, key=lambda host: host.start_ns):
        if hosts[place - 1].end_ns < end_ns:
            break
        found = hosts[place - 1]
        hosts = found.inner
    return found


def _hosts(since_ns: int) -> list[_Host]:
    """The steps that had not ended by `since_ns`, each with the spans that it holds."""
    outermost: list[_Host] = []
    now, by_id, timelines = now_ns(), {}, set()
    for step in list(steps.recent):
        end_ns = now if step.stopped is None else step.stopped + ANCHOR_NS
        if end_ns >= since_ns:
            host = _Host(step.started + ANCHOR_NS, end_ns, step.span.span_id, step, [])
            by_id[host.span_id] = host
            around = _holding(outermost, host.start_ns, host.end_ns)
            (around.inner if around else outermost).append(host)
            timelines.add(step.timeline())
    records = [
        codec.parse(line)
        for timeline in filter(None, timelines)
        for line, _ in timeline._history.entries()
    ]
    for record, duration in sorted(records, key=lambda each: each[0].start_ns):
        if parent := by_id.get(record.parent_id or 0):
            start_ns = record.start_ns - _offset_ns(parent)
            end_ns = now if duration is None else start_ns + duration
            host = _Host(start_ns, end_ns, record.span_id, parent.step, [])
            by_id[host.span_id] = host
            parent.inner.append(host)
    for host in by_id.values():
        host.inner.sort(key=lambda inner: inner.start_ns)
    return outermost


def _without_profiler_steps(spans: list[Span]) -> list[Span]:
    """Beside real steps they would count twice, so they stay only to hold what is left."""
    parents = {span.parent_id for span in spans if not _is_profiler_step(span)}
    kept = [span for span in spans if not _is_profiler_step(span) or span.span_id in parents]
    ids = {span.span_id for span in kept}
    for span in filter(_is_profiler_step, kept):
        span.attributes.pop(STEP, None)
        span.parent_id = span.parent_id if span.parent_id in ids else None
    return kept


def _dress(span: Span, home: _Host | None) -> None:
    track = span.attributes[TRACK]
    if _on_device(span):  # the profile shows each device as a process
        span.attributes[TRACK] = f"{span.resource.get(PROCESS_NAME, 'device')} {track}"
    if home:
        span.trace_id = home.step.span.trace.id
        _shift([span], _offset_ns(home))
        if track.split()[:2] == ["thread", str(home.step.thread)]:
            span.attributes[TRACK] = str(home.step.tid)  # drawn inside the step


def _shift(spans: list[Span], shift_ns: int) -> None:
    for span in spans:
        span.start_ns += shift_ns
        span.end_ns += shift_ns


def _offset_ns(host: _Host) -> int:
    return round(float(host.step.offset) * 1e9)


def _on_device(span: Span) -> bool:
    return span.attributes.get(CATEGORY) in _ON_DEVICE


def _is_profiler_step(span: Span) -> bool:
    return span.name.startswith("ProfilerStep#")
