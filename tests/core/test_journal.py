"""The journal's lines, and its two roads to OTLP."""

from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otelbridge import Timeline, TimerCollection, testing
from otelbridge.formats.otlp.encode import TraceRequest, encode_spans
from otelbridge.journal import codec
from tests.support import strategies


@given(strategies.spans)
def test_any_span_survives_the_journal(span):
    span.end_ns = max(span.start_ns, span.end_ns)
    decoded = codec.decode_spans(codec.line_of(span), span.resource)
    assert repr(decoded) == repr(codec.Decoded([span], {}, 0))


def official(body):
    request = ExportTraceServiceRequest.FromString(body)
    spans = [
        s for group in request.resource_spans for scope in group.scope_spans for s in scope.spans
    ]
    for span in spans:
        span.attributes.sort(key=lambda pair: pair.key)
    return sorted(span.SerializeToString() for span in spans)


@given(
    st.lists(st.tuples(strategies.texts, strategies.attributes), max_size=5),
    st.integers() | strategies.texts,
)
def test_the_quick_road_to_otlp_gives_what_the_general_one_does(calls, tid):
    timeline = Timeline(tid)
    with testing.capture() as seen, timeline.span("root", **{"otelbridge.track": "mine"}):
        for name, attributes in calls:
            with timeline.span(name, **attributes):
                timeline.event(name)
    plain, others = codec.decode_quickly(b"".join(seen._span_lines), {})
    request = TraceRequest()
    assert request.add_plain(plain, {}) + request.add(others) == 0
    assert official(bytes(request)) == official(encode_spans(seen.spans))
    assert len(plain) > len(calls)


@given(st.data())
def test_a_half_written_line_is_never_taken_for_a_whole_one(data):
    with testing.capture() as seen:
        Timeline(0).event("a")
    (line,) = seen._span_lines
    unwritten = data.draw(st.sets(st.integers(0, len(line) - 1), min_size=1))
    torn = bytes(0 if index in unwritten else byte for index, byte in enumerate(line))
    assert codec.decode_spans(line + torn, {}).spans == codec.decode_spans(line, {}).spans


@given(st.text("%/25Fa", min_size=1), st.text("%/25Fa"))
def test_any_collection_and_name_survive_the_journal(collection, name):
    with testing.capture() as seen:
        TimerCollection(name=collection).record(name).push(1)
    assert list(seen.samples[0].attributes.values()) == [collection, name]
