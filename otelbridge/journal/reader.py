"""Reading journals from a cursor, while they are being written or afterwards."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

from otelbridge.journal.codec import count_ends, parse_header
from otelbridge.journal.spool import Listing
from otelbridge.model import SERVICE_NAME, Attributes

# Every read lets the job take the interpreter lock, so a backlog is read in longer strides.
_LIVE_BLOCK = 256 << 10
_BACKLOG_BLOCK = 1 << 20
_CHUNK = 64 << 10  # what is decoded from this much stays in cache, and wakes no garbage collector
_UNKNOWN_RESOURCE = {SERVICE_NAME: "unknown_service"}


class Cursor(NamedTuple):
    segment: int = 1
    offset: int = 0


class Chunk(NamedTuple):
    """Whole lines from one segment."""

    journal: str
    resource: Attributes
    data: bytes
    end: Cursor


def chunks(journal: Listing, start: Cursor, limit: int = _BACKLOG_BLOCK) -> Iterator[Chunk]:
    """What follows `start`, in chunks of at most `limit` bytes or else of one line."""
    if not journal.segments:
        return
    last = journal.segments[-1]
    status = journal.status()
    # By number and not from the listing, which can miss a segment made while it was taken.
    for number in range(start.segment, last + 1):
        cursor = Cursor(number, start.offset if number == start.segment else 0)
        complete = number < last or journal.final or (status is not None and status.sealed == last)
        try:
            with open(journal.spool.segment_path(journal.name, number), "rb") as file:
                yield from _segment_chunks(journal.name, file, cursor, limit, complete=complete)
        except FileNotFoundError:
            continue  # delivered and removed


def _segment_chunks(
    journal: str, file: BinaryIO, cursor: Cursor, limit: int, *, complete: bool
) -> Iterator[Chunk]:
    header = parse_header(file.readline())
    resource = header.resource if header else _UNKNOWN_RESOURCE
    offset = max(cursor.offset, file.tell() if header else 0)
    file.seek(offset)
    if not complete and file.read(1) in (b"", b"\0"):
        return
    limit = min(limit, _BACKLOG_BLOCK if complete else _LIVE_BLOCK)
    caught_up = False
    while not caught_up:
        file.seek(offset)
        block = file.read(limit)
        if b"\n" not in block:
            block += file.readline()
        if not complete and (hole := block.find(b"\0")) >= 0:
            block, caught_up = block[:hole], True
        data = block[: block.rfind(b"\n") + 1]
        if not data:
            break
        start = 0
        while start < len(data):
            end = data.find(b"\n", start + _CHUNK) + 1 or len(data)
            yield Chunk(journal, resource, data[start:end], Cursor(cursor.segment, offset + end))
            start = end
        offset += len(data)
    if complete:
        # A line that stops at zeros was cut by its writer's death, so its span never ended.
        # One that stops at the end of the file was cut afterwards, and is passed on as damage.
        torn = block + b"\n" if block and not block.endswith(b"\0") else b""
        yield Chunk(journal, resource, torn, Cursor(cursor.segment + 1, 0))


def batches(
    journals: Iterable[Listing], cursors: Mapping[str, Cursor], limit: int
) -> Iterator[list[Chunk]]:
    """All that follows `cursors`, in batches of at most `limit` bytes or else of one line."""
    batch: list[Chunk] = []
    size = 0
    for journal in journals:
        for chunk in chunks(journal, cursors.get(journal.name, Cursor()), limit):
            if batch and size + len(chunk.data) > limit:
                yield batch
                batch, size = [], 0
            batch.append(chunk)
            size += len(chunk.data)
    if batch:
        yield batch


def count_spans(journal: Listing, start: Cursor) -> int:
    return sum(count_ends(chunk.data) for chunk in chunks(journal, start))
