"""Reads OTLP/JSON: one document, or one on each line."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import convert, json

from otelbridge.formats.documents import documents
from otelbridge.formats.loose_json import WRONG_SHAPE
from otelbridge.formats.otlp import json_schema as wire
from otelbridge.formats.otlp.json_schema import from_pairs
from otelbridge.formats.reading import Reading, check_span
from otelbridge.model import (
    KINDS,
    NOTHING_DROPPED,
    STATUS_CODES,
    UNSET,
    Attributes,
    Dropped,
    Event,
    Link,
    Sample,
    Scope,
    Span,
    Status,
)


def read_otlp_json(data: bytes, reading: Reading) -> Iterator[Span | Sample]:
    reader = _Reader(data, reading)
    for document, offset in documents(data, reading):
        yield from reader.read(document, offset)


class _Reader:
    def __init__(self, data: bytes, reading: Reading) -> None:
        self._data, self._reading = data, reading
        self._offset = 0
        self._resources: dict[bytes, Attributes] = {}

    def read(self, decoded: Any, offset: int) -> list[Span | Sample]:
        self._offset = offset
        items: list[Span | Sample] = []
        document = wire.Document()
        with self._skipping("document"):
            # The APIs of Jaeger and Tempo wrap their answers.
            decoded = decoded.get("result") or decoded.get("trace") or decoded
            document = convert(decoded, wire.Document)
            if decoded and document == wire.Document():
                raise ValueError("it is not OTLP")
        for group in document.resource_spans or document.batches or ():
            spans: list[tuple[Any, wire.ResourceSpans, Attributes, Scope]] = []
            with self._skipping("resource"):
                spans = list(self._with_context(convert(group, wire.ResourceSpans, strict=False)))
            for number, (span, within, resource, scope) in enumerate(spans, 1):
                try:
                    checked = convert(span, wire.Span, strict=False)
                    items.append(_span(checked, within, resource, scope))
                except WRONG_SHAPE as error:
                    self._reading.damaged(f"span {number}: {error}", offset, self._data)
        for group in document.resource_metrics or ():
            with self._skipping("metrics"):
                items += self._gauges(convert(group, wire.ResourceMetrics, strict=False))
        self._reading.ignored("batches of logs", len(document.resource_logs or ()))
        return items

    @contextmanager
    def _skipping(self, what: str) -> Iterator[None]:
        try:
            yield
        except WRONG_SHAPE as error:
            self._reading.damaged(f"{what}: {error}", self._offset, self._data)

    def _resource(self, resource: wire.Resource | None) -> Attributes:
        pairs = resource.attributes if resource else None
        key = json.encode(pairs)
        if key not in self._resources:
            self._resources[key] = attributes = {}
            for pair in pairs or ():
                with self._skipping(f"resource attribute {pair.key!r}"):
                    attributes.update(from_pairs([pair]))
        return self._resources[key]

    def _with_context(
        self, group: wire.ResourceSpans
    ) -> Iterator[tuple[Any, wire.ResourceSpans, Attributes, Scope]]:
        resource = self._resource(group.resource)
        for scoped in group.scope_spans or group.instrumentation_library_spans or ():
            about = scoped.scope or scoped.instrumentation_library or wire.Scope()
            scope = Scope(
                about.name or "",
                about.version or "",
                from_pairs(about.attributes),
                scoped.schema_url or "",
                about.dropped_attributes_count,
            )
            yield from ((span, group, resource, scope) for span in scoped.spans or ())

    def _gauges(self, group: wire.ResourceMetrics) -> Iterator[Sample]:
        resource = self._resource(group.resource)
        for scoped in group.scope_metrics or ():
            for metric in scoped.metrics or ():
                self._reading.ignored("metrics that are not gauges", metric.gauge is None)
                for point in (metric.gauge.data_points if metric.gauge else None) or ():
                    value = point.as_int or 0 if point.as_double is None else point.as_double
                    if not 0 <= (time_ns := int(point.time_unix_nano)) < 2**64:
                        raise ValueError("a time is out of range")
                    attributes, unit = from_pairs(point.attributes), metric.unit or ""
                    yield Sample(
                        metric.name, time_ns, float(value), attributes, resource, unit=unit
                    )


def _span(span: wire.Span, group: wire.ResourceSpans, resource: Attributes, scope: Scope) -> Span:
    if not (span.trace_id and span.span_id):
        raise ValueError("it has no id")
    stated = span.status or wire.Status()
    status = Status(_named(STATUS_CODES, stated.code), stated.message or "")
    dropped = Dropped(
        span.dropped_attributes_count,
        span.dropped_events_count,
        span.dropped_links_count,
        group.resource.dropped_attributes_count if group.resource else 0,
    )
    return check_span(
        Span(
            span.name or "",
            _id(span.trace_id),
            _id(span.span_id),
            _id(span.parent_span_id) or None,
            int(span.start_time_unix_nano),
            int(span.end_time_unix_nano),
            from_pairs(span.attributes),
            resource,
            tuple(map(_link, span.links or ())),
            tuple(map(_event, span.events or ())),
            _named(KINDS, span.kind),
            UNSET if status == UNSET else status,
            scope,
            span.trace_state or "",
            span.flags,
            group.schema_url or "",
            NOTHING_DROPPED if dropped == NOTHING_DROPPED else dropped,
        )
    )


def _id(text: str | None) -> int:
    if text and text.endswith("="):  # Protobuf's own JSON printers write base64.
        return int.from_bytes(base64.urlsafe_b64decode(text), "big")
    return int(text or "0", 16)


def _named(names: tuple[Any, ...], given: int | str) -> Any:
    """An enum given by number, or by a name such as SPAN_KIND_SERVER."""
    for number, name in enumerate(names):
        if str(given).rpartition("_")[2].lower() in (name, str(number)):
            return name
    return names[0]


def _link(link: wire.Link) -> Link:
    rest = link.trace_state or "", link.flags, link.dropped_attributes_count
    return Link(_id(link.trace_id), _id(link.span_id), from_pairs(link.attributes), *rest)


def _event(event: wire.Event) -> Event:
    attributes = from_pairs(event.attributes)
    return Event(event.name, int(event.time_unix_nano), attributes, event.dropped_attributes_count)
