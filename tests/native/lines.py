"""Seeded journal lines, damage to them, and each core's way of exporting them."""

import json
import random
import struct

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otelbridge.formats.chrome.encode import ChromeEncoder
from otelbridge.formats.chrome.runs import PlainLines
from otelbridge.formats.otlp.encode import TraceRequest
from otelbridge.journal import codec, measurements
from otelbridge.model import DEFAULT_FLAGS

ORIGIN_NS = 1_700_000_000 * 10**9
RESOURCE = {"service.name": "job", "process.pid": 1}
_NAMES = ["a", "forward", "forward", "", "é漢😀", "x" * 200, "y" * 20_000, 'q"']
_VALUES = [0, -1, 300, 2**63 - 1, 0.1, -2.5e-7, 1e22, True, False, None, "", "é", "v" * 130, [1]]
_TOKENS = [
    *(b'"', b",", b"[", b"]", b"{", b"}", b":", b"\n", b"\0", b"\\", b"-", b"0", b"e", b".", b" "),
    *(b"null", b"1e999", b"-0", b"9" * 20, b"18446744073709551615", b"9223372036854775807"),
    *(b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe6\xbc", b"A", b"e-9"),
    *(b',{"flags":0}', b',{"flags":4294967296}', b'"k":1,', b'"otelbridge.track":1,'),
]


def recorded(seed, *, is_serial, size=40):
    """Trees of spans. Unless they are serial, some overlap, tie or stray to another track."""
    plan, now, ended = random.Random(seed), ORIGIN_NS, []
    span_id = plan.getrandbits(63)

    def rarely(chance=0.08):
        return not is_serial and plan.random() < chance

    def add(trace, parent, track, depth):
        nonlocal now, span_id
        own = span_id = span_id + 1
        now += 0 if rarely() else plan.choice([1, 70, 1000, 123_456])
        track = plan.choice([0, "other"]) if rarely() else track
        name = plan.choices(_NAMES, [20, 20, 20, 3, 3, 3, 0.2, 2])[0]
        record = [own, trace, parent, name, track, start := now - 5000 * rarely()]
        if plan.random() < 0.5:
            record.append({key: plan.choice(_VALUES) for key in "kné"[: plan.randrange(4)]})
            record += [{"flags": 0x303}] if plan.random() < 0.1 else []
        line = codec.encode_lines([record])
        ended.append(line)
        children = plan.randrange(4) if depth < 3 else 0
        for _ in range(children):
            add(trace, own, track, depth + 1)
        now += 0 if rarely() or (not children and plan.random() < 0.2) else plan.choice([2, 990])
        ended.insert(
            len(ended) + rarely() * -2, codec.end_line(line, now + 9000 * rarely() - start)
        )

    for _ in range(size):
        add(f"{plan.getrandbits(128):032x}", plan.choice([None, None, 5]), 0, 0)
    return b"".join(ended)


def _decode(data, resource):
    return codec.decode_spans(data, resource).spans


def otlp_spans(data, accelerator):
    """The bytes of each span, sorted, and how many of them the accelerator wrote."""
    request, count = TraceRequest(DEFAULT_FLAGS), 0
    if accelerator:
        encoded, count, data = accelerator.otlp_spans(data)
        request.add_encoded(encoded, RESOURCE)
    request.add(_decode(data, RESOURCE))
    ExportTraceServiceRequest.FromString(body := bytes(request))
    spans = (s for group in _fields(body, 1) for own in _fields(group, 2) for s in _fields(own, 2))
    return sorted(spans), count


def _fields(message, number):
    """The raw values of one field, in a message whose fields all have a length."""
    at = 0
    while at < len(message):
        tag, size, shift = message[at], 0, 0
        while shift == 0 or message[at] > 127:
            at, size, shift = at + 1, size | (message[at + 1] & 127) << shift, shift + 7
        at += 1 + size
        if tag >> 3 == number:
            yield message[at - size : at]


def chrome_events(data, seed, accelerator):
    """The events, sorted, when the lines come in batches that the seed cuts."""
    plan, encoder, events = random.Random(seed), ChromeEncoder(ORIGIN_NS - 10**9), []
    remaining = [line + b"\n" for line in data.split(b"\n")[:-1]]
    while remaining:
        chunks = []
        for _ in range(plan.randint(1, 2)):
            count = plan.choice([3, 40, 1000])
            chunks.append(b"".join(remaining[:count]))
            del remaining[:count]
        plain = [PlainLines(chunk, RESOURCE, _decode) for chunk in chunks] if accelerator else []
        rest = b"".join([each.rest for each in plain] if accelerator else chunks)
        for text in encoder.spans(_decode(rest, RESOURCE), plain):
            events += text.split(b",\n")
    # Arrows are numbered in the order in which they are found.
    arrows = (b'{"ph":"s"', b'{"ph":"f"')
    return sorted(
        json.dumps({**json.loads(each), "id": 0}).encode() if each.startswith(arrows) else each
        for each in events
    )


def damaged(data, plan):
    data = bytearray(data)
    for _ in range(plan.choice([1, 1, 3, 20])):
        at, other = plan.randrange(len(data) + 1), plan.randrange(len(data) + 1)
        pieces = [plan.choice(_TOKENS), plan.choice(_TOKENS), b"", plan.randbytes(1)]
        data[at : at + plan.choice([0, 0, 1, 2, 30])] = plan.choice([*pieces, data[other:][:40]])
    return bytes(data)


def fuzz(seeds, accelerator):
    """Whatever the accelerator takes for plain must be what the Python codec reads there too."""
    for seed in seeds:
        plan = random.Random(seed)
        data = damaged(recorded(seed, is_serial=False, size=plan.choice([1, 1, 2, 6])), plan)
        for cut in (data[: plan.randrange(len(data) + 1)], plan.randbytes(40)):
            accelerator.otlp_spans(cut), accelerator.Lines(cut), accelerator.group_timings(cut)
        data += b"\n"
        whole_lines = data.split(b"\n")[:-1]
        assert accelerator.count_ends(data) == sum(line[:1] != b"[" for line in whole_lines), seed
        # The codec may join the remains of two damaged lines, so each is given only its own.
        for line in whole_lines if len(whole_lines) < 12 else ():
            assert otlp_spans(line + b"\n", accelerator)[0] == otlp_spans(line + b"\n", None)[0], (
                seed
            )
            assert _slices(line + b"\n", seed, accelerator) == _slices(line + b"\n", seed, None), (
                seed
            )
        otlp_spans(data, accelerator)
        _slices(data, seed, accelerator)

        timings = b"".join(
            b'["timer//%c",%d,%de-9]\n' % (plan.choice(b"ab"), ORIGIN_NS, plan.getrandbits(40))
            for _ in range(6)
        )
        for line in damaged(timings, plan).split(b"\n"):
            groups, rest = accelerator.group_timings(line + b"\n")
            if not rest:
                (expected,), _ = measurements.decode_measurements(line + b"\n")
                values, time_ns = [expected.value], expected.time_ns
                assert groups == {expected.series: [values, time_ns, time_ns]}, seed


def _slices(data, seed, accelerator):
    try:
        events = map(json.loads, chrome_events(data, seed, accelerator))
        return [event for event in events if event["ph"] == "X"]
    except (ValueError, TypeError, OverflowError, struct.error) as error:
        return type(error)
