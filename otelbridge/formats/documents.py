"""JSON documents that hold arrays named `spans`, as OTLP's and Jaeger's do."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from otelbridge.formats.loose_json import BAD_RECORD, BrokenJson, loads, skip, value_end
from otelbridge.formats.reading import Reading

_BETWEEN_DOCUMENTS = re.compile(rb"[][\s,]*")
_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?|[][{}]', re.DOTALL)
_OBJECT = re.compile(rb'\{(?=\s*")')
_ARRAY_END = re.compile(rb"\]")
_SPANS_KEY = re.compile(rb'"spans"\s*:')
_START_KEY = re.compile(rb'"startTime(UnixNano)?"\s*:')  # Links and references lack it.
_WHITESPACE = re.compile(rb"\s*")
_SEARCHED_BYTES = 1 << 20  # This limits the search for a place to resume.
_SEARCHED_ENDS = 200


def documents(data: bytes, reading: Reading) -> Iterator[tuple[Any, int]]:
    """Each top-level object and its offset, with any broken parts left out."""
    end = 0
    line_end = -1
    while (start := skip(_BETWEEN_DOCUMENTS, data, end)) < len(data):
        reading.progress(start / len(data))
        try:
            if start < line_end:
                raise ValueError("this line is known not to be one document")
            end = line_end = _find(data, b"\n", start)
            document = msgspec.json.decode(memoryview(data)[start:end])
        except BAD_RECORD:
            document, end = _slow_document(data, start, reading)
        if document is not None:
            yield document, start


def _find(data: bytes, what: bytes, start: int) -> int:
    found = data.find(what, start)
    return len(data) if found < 0 else found


def _slow_document(data: bytes, start: int, reading: Reading) -> tuple[Any, int]:
    try:
        end = value_end(data, start)
        whole = data[start:end]
    except BrokenJson:
        whole, length, faults = _repaired(data[start : _find(data, b"\n{", start)])
        end = start + length
        for why, at in faults:
            reading.damaged(why, start + at, data)
    try:
        return loads(whole) if whole else None, end
    except BAD_RECORD as error:
        reading.damaged(error, start, data)
        return None, end


class _Place(NamedTuple):
    at: int = 0
    closers: bytes = b""  # These close the brackets that are open here, innermost first.
    among_spans: bool = False

    @property
    def opening(self) -> bytes:
        """A JSON prefix that opens the same brackets as the text before this place."""
        return self.closers[::-1].replace(b"]", b"[").replace(b"}", b'{"":')


def _repaired(text: bytes) -> tuple[bytes, int, list[tuple[str, int]]]:
    """What can be saved of a document, how much of `text` it took up, and where it was broken."""
    saved, faults, place = bytearray(), [], _Place()
    while True:
        try:
            end = value_end(text, place.at, place.opening)
        except BrokenJson as error:
            whole = _last_whole(text, place, error.at)
            saved += text[place.at : whole.at]
            at = _resumption(text, whole) if whole.among_spans and whole.at > place.at else None
            if at is None:
                faults.append((f"{error}; the rest of that document is lost", error.at))
                return bytes(saved + whole.closers), len(text), faults
            faults.append((str(error), error.at))
            saved += b"" if saved.endswith(b"[") or text.startswith(b"]", at) else b","
            place = whole._replace(at=at)
        else:
            return bytes(saved + text[place.at : end]), end, faults


def _last_whole(text: bytes, place: _Place, broken_at: int) -> _Place:
    """The last place before a break that is not inside a span."""
    closers, previous = place.closers, None
    spans_depth = len(closers) if place.among_spans else None
    for match in _TOKEN.finditer(text, place.at, broken_at):
        token = match[0]
        if token in b"[{":
            closers = (b"]" if token == b"[" else b"}") + closers
            if token == b"[" and previous == b'"spans"' and spans_depth is None:
                spans_depth = len(closers)
                place = _Place(match.end(), closers, True)
        elif token in b"]}":
            closers = closers[1:]
            if spans_depth is not None and len(closers) < spans_depth:
                spans_depth = None
            if spans_depth in (None, len(closers)):
                place = _Place(match.end(), closers, spans_depth is not None)
        previous = token
    return place


def _resumption(text: bytes, place: _Place) -> int | None:
    """The offset of the next whole span in the same array, or else of that array's end."""
    other_array = _SPANS_KEY.search(text, place.at, limit := place.at + _SEARCHED_BYTES)
    nearby = text[place.at : other_array.start() if other_array else limit]
    for match in _OBJECT.finditer(nearby):
        with suppress(BrokenJson):
            if _START_KEY.search(nearby, match.start(), value_end(nearby, match.start())):
                return place.at + match.start()
    # At a `]` that belongs to the broken span, the document would seem to end too soon.
    for _, match in zip(range(_SEARCHED_ENDS), _ARRAY_END.finditer(nearby), strict=False):
        at = place.at + match.start()
        try:
            if _WHITESPACE.fullmatch(text, value_end(text, at, place.opening)):
                return at
        except BrokenJson as error:
            if other_array and error.at > other_array.end():
                return at
    return None
