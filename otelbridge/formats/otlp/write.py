"""Writes OTLP files, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO

from msgspec import json

from otelbridge.formats.otlp import json_schema as wire
from otelbridge.formats.otlp.encode import encode_spans
from otelbridge.formats.otlp.json_schema import to_double, to_pairs
from otelbridge.formats.reading import Observer
from otelbridge.model import KINDS, STATUS_CODES, UNSET, Event, Link, Sample, Span

_BATCH = 512  # This is the SDK's batch size, so each line is a request of the usual size.


def write_otlp_proto(items: Iterable[Span | Sample], file: IO[bytes], observer: Observer) -> None:
    left_out = 0
    for spans, samples in _batches(items):
        file.write(encode_spans(spans))
        left_out += len(samples)
    if left_out:
        observer.warn(
            f"metric samples left out: {left_out:,}; an OTLP protobuf file holds only spans"
        )


def write_otlp_json(items: Iterable[Span | Sample], file: IO[bytes], observer: Observer) -> None:
    """Samples of every kind are written as gauge points, each with its own time."""
    for spans, samples in _batches(items):
        if spans:
            file.write(json.encode(wire.Document(resource_spans=_grouped(spans))) + b"\n")
        if samples:
            file.write(json.encode(wire.Document(resource_metrics=_gauges(samples))) + b"\n")


def _batches(items: Iterable[Span | Sample]) -> Iterator[tuple[list[Span], list[Sample]]]:
    rest = iter(items)
    while batch := list(islice(rest, _BATCH)):
        spans = [item for item in batch if isinstance(item, Span)]
        others = batch if len(spans) < len(batch) else []
        yield spans, [item for item in others if isinstance(item, Sample)]


def _grouped(spans: list[Span]) -> list[wire.ResourceSpans]:
    groups: dict[tuple[int, str, int], dict[int, list[Span]]] = {}
    for span in spans:
        key = id(span.resource), span.resource_schema_url, span.dropped.resource_attributes
        groups.setdefault(key, {}).setdefault(id(span.scope), []).append(span)
    return [
        wire.ResourceSpans(
            wire.Resource(to_pairs(next(iter(scopes.values()))[0].resource), lost),
            [_scope_spans(members) for members in scopes.values()],
            schema_url=schema_url or None,
        )
        for (_, schema_url, lost), scopes in groups.items()
    ]


def _scope_spans(spans: list[Span]) -> wire.ScopeSpans:
    scope = spans[0].scope
    attributes = to_pairs(scope.attributes)
    return wire.ScopeSpans(
        wire.Scope(scope.name or None, scope.version or None, attributes, scope.dropped_attributes),
        spans=[_span(span) for span in spans],
        schema_url=scope.schema_url or None,
    )


def _span(span: Span) -> wire.Span:
    status = wire.Status(STATUS_CODES.index(span.status.code), span.status.message or None)
    return wire.Span(
        f"{span.trace_id:032x}",
        f"{span.span_id:016x}",
        None if span.parent_id is None else f"{span.parent_id:016x}",
        span.name,
        KINDS.index(span.kind),
        str(span.start_ns),
        str(span.end_ns),
        to_pairs(span.attributes),
        [_event(event) for event in span.events] or None,
        [_link(link) for link in span.links] or None,
        None if span.status == UNSET else status,
        span.trace_state or None,
        span.flags,
        span.dropped.attributes,
        span.dropped.events,
        span.dropped.links,
    )


def _event(event: Event) -> wire.Event:
    attributes = to_pairs(event.attributes)
    return wire.Event(str(event.time_ns), event.name, attributes, event.dropped_attributes)


def _link(link: Link) -> wire.Link:
    ids = f"{link.trace_id:032x}", f"{link.span_id:016x}"
    attributes = to_pairs(link.attributes)
    return wire.Link(
        *ids, link.trace_state or None, attributes, link.dropped_attributes, link.flags
    )


def _gauges(samples: list[Sample]) -> list[wire.ResourceMetrics]:
    resources = {id(sample.resource): sample.resource for sample in samples}
    points: dict[int, dict[tuple[str, str], list[wire.Point]]] = {key: {} for key in resources}
    for sample in samples:
        value, attributes = to_double(float(sample.value)), to_pairs(sample.attributes)
        point = wire.Point(str(sample.time_ns), value, attributes=attributes)
        points[id(sample.resource)].setdefault((sample.name, sample.unit), []).append(point)
    groups = []
    for key, resource in resources.items():
        metrics = [
            wire.Metric(name, unit or None, wire.Gauge(series))
            for (name, unit), series in points[key].items()
        ]
        about = wire.Resource(to_pairs(resource))
        groups.append(wire.ResourceMetrics(about, [wire.ScopeMetrics(metrics)]))
    return groups
