"""Puts spans made with the ordinary OpenTelemetry API on the same road as ours."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource

from otelbridge.formats.values import fits_json, text
from otelbridge.journal import records
from otelbridge.journal.records import Details, Maker
from otelbridge.model import THREAD_NAME, Scope
from otelbridge.notices import warn_once
from otelbridge.record import frames, ids, traces
from otelbridge.record.frames import ATTRIBUTES, TRACK, Frame, open_frames
from otelbridge.record.outlets import SPANS
from otelbridge.sdk import providers
from otelbridge.sdk.spans import KIND_NAMES, Converter, Guarded, attributes_of


class JournalSpanProcessor(sdk.SpanProcessor):
    """Stays with its provider for good, and writes to whichever bridge is current."""

    def __init__(self, maker: Maker) -> None:
        self.maker = maker
        self._convert = Converter()
        self.enabled = True
        self.watchers: Guarded | None = None  # the bridge's own processors, for `on_start`
        self.catch_up: Callable[[float], bool] | None = None

    def on_start(self, span: sdk.Span, parent_context: Any = None) -> None:
        context, parent = span.context, span.parent
        if not (SPANS.live and self.enabled and context.trace_flags.sampled):
            return
        if self.watchers:
            self.watchers.on_start(span, parent_context)
        try:
            parent_id = parent.span_id if parent else None
            around = open_frames.get(parent_id or 0)
            attributes = attributes_of(span)
            thread = attributes.setdefault(THREAD_NAME, text(threading.current_thread().name))
            trace_id, span_id = context.trace_id, context.span_id
            trace = traces.Trace(trace_id, trace_id.to_bytes(16, "big").hex(), True)
            scope = Scope(self._convert.scope(span).name)
            record = (
                span_id,
                trace.text,
                parent_id,
                text(span.name),
                around.record[TRACK] if around else None,  # drawn inside its parent
                max(0, int(span.start_time or 0)),
                attributes if fits_json(attributes) else {THREAD_NAME: thread},
                Details(maker=self.maker, kind=KIND_NAMES[span.kind], scope=scope),
            )
            open_frames[span_id] = Frame(trace, span_id, record)
            SPANS.append(frames.begin_line(record))
        except Exception as error:
            warn_once("sdk start", "could not note the start of an SDK span: %r", error)

    def on_end(self, span: sdk.ReadableSpan) -> None:
        context = span.context
        frame = open_frames.pop(context.span_id, None)
        if not (SPANS.live and (frame or (self.enabled and context.trace_flags.sampled))):
            return
        if frame and frame.spoken_for:
            return
        try:
            ours, track = self._convert(span), None
            if frame:
                track, first_attributes = frame.record[TRACK], frame.record[ATTRIBUTES]
                ours.attributes.setdefault(THREAD_NAME, first_attributes[THREAD_NAME])
            record = records.record_of(ours, track, self.maker)
            line = records.end_line(record, ours.duration_ns)
        except Exception as error:
            warn_once("sdk end", "an SDK span is unreadable, and counted as dropped: %r", error)
            line = b"0unreadable\n"  # the deliverer counts it with the damaged lines
        SPANS.append(line)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self.catch_up(timeout_millis / 1000) if self.catch_up else True

    def shutdown(self) -> None:
        if self.maker == "application":
            self.force_flush()


sampler = providers.SwitchableSampler()


@cache
def own_provider() -> providers.OwnProvider:
    """One for the life of the process, so that tracers outlive a second `configure()`."""
    provider = providers.OwnProvider(
        sampler,
        Resource.get_empty(),  # Each `configure()` sets the real one.
        shutdown_on_exit=False,
        id_generator=providers.Ids(ids.new_trace_id, ids.new_span_id),
        span_limits=providers.generous_limits(),
    )
    provider.add_span_processor(JournalSpanProcessor("sdk"))
    return provider


def join(provider: sdk.TracerProvider | None) -> JournalSpanProcessor:
    """Journals the spans of the application's `provider`, or else of our own."""
    provider = provider or own_provider()
    providers.lend(provider)
    for processor in providers.processors_of(provider):
        if isinstance(processor, JournalSpanProcessor):
            return processor
    processor = JournalSpanProcessor("application")
    providers.put_first(provider, processor)
    return processor


def sample_with(chosen: Any) -> None:
    sampler.chosen = chosen
    ratio = providers.Ratio.of(chosen)
    traces.policy = traces.Policy(chosen.should_sample, ratio.bound if ratio else None)
