"""The journal's lines."""

from hypothesis import given
from hypothesis import strategies as st

from otelbridge import Timeline, TimerCollection, testing
from otelbridge.journal import codec
from tests.support import strategies


@given(strategies.spans)
def test_any_span_survives_the_journal(span):
    span.end_ns = max(span.start_ns, span.end_ns)
    decoded = codec.decode_spans(codec.line_of(span), span.resource)
    assert repr(decoded) == repr(codec.Decoded([span], {}, 0))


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
