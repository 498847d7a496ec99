"""The spans that a journal's writer began and did not end."""

from __future__ import annotations

from contextlib import suppress

from otelbridge.journal import codec
from otelbridge.journal.reader import Cursor, chunks
from otelbridge.journal.spool import Listing
from otelbridge.journal.writer import create_segment
from otelbridge.model import UNFINISHED, Attributes


def unfinished(data: bytes, resource: Attributes, alive_at_ns: int = 0) -> codec.Decoded:
    """The spans still open after a whole segment's lines, ended at the last sign of life."""
    decoded, latest_ns = codec.still_open(data, resource)
    for span in decoded.spans:
        span.end_ns = max(latest_ns, alive_at_ns)
        span.attributes[UNFINISHED] = True
    return decoded


def unfinished_in(journal: Listing, alive_at_ns: int = 0) -> codec.Decoded:
    """Writers carry open spans into each new segment, so the last one tells all."""
    status = journal.status()
    if journal.stream == "spans" and journal.segments:
        last = journal.segments[-1]
        if status is None or status.sealed != last:
            found = list(chunks(journal, Cursor(last)))
            with suppress(OSError):
                alive_at_ns = max(alive_at_ns, journal.lock_path.stat().st_mtime_ns)
            if found:
                data = b"".join(chunk.data for chunk in found)
                return unfinished(data, dict(found[0].resource), alive_at_ns)
    return codec.Decoded([], {}, 0)


def settle(journal: Listing) -> None:
    """Ends a dead writer's open spans in one more segment, where every exporter will find them.

    That segment leaves nothing open, so settling twice adds nothing.
    """
    spans, makers, _ = unfinished_in(journal._replace(final=True))
    if spans:
        lines = [codec.header_line("spans", spans[0].resource)]
        for span in spans:
            line = codec.begin_line(span, maker=makers.get(span.span_id, "recorder"))
            lines.append(codec.end_line(line, span.duration_ns))
        content = b"".join(lines)
        path = journal.spool.segment_path(journal.name, journal.segments[-1] + 1)
        create_segment(path, content, len(content))
