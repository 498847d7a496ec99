"""What all sinks share: a cursor into each journal, and the way from lines to spans."""

from __future__ import annotations

import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import ClassVar, Protocol

from msgspec import structs

from otelbridge.deliver.ledger import Ledger
from otelbridge.deliver.transport import Receipt, Transport
from otelbridge.deliver.turns import give_way
from otelbridge.formats.values import plain_attributes, text
from otelbridge.journal import codec, reader
from otelbridge.journal.codec import StreamName
from otelbridge.journal.reader import Chunk, Cursor
from otelbridge.journal.spool import Listing, Manifest, Spool
from otelbridge.model import Span
from otelbridge.notices import Notices

Redact = Callable[[Span], Span | None]
NEEDS_NOTHING = sys.maxsize


class Source(Protocol):
    """The spool that a sink drains."""

    spool: Spool
    manifest: Manifest
    notices: Notices
    is_rescue: bool  # by `send`, where a mistyped setting must not use the backlog up

    def journals(self) -> list[Listing]: ...
    def announce_outage(self, facts: str) -> None: ...


class Stopped(Exception):
    """The deliverer gave up on this sink, and the spool may have another owner by now."""


class Sink(ABC):
    name: ClassVar[str]
    streams: ClassVar[tuple[StreamName, ...]] = ("spans",)

    def __init__(self, source: Source, redact: Redact | None = None) -> None:
        self.source = source
        self.ledger = Ledger.load(source.spool, self.name)  # replaced whole, never edited
        self.progressed_at = 0.0
        self.waiting_since: float | None = None  # for the endpoint's answer
        self.failing = False  # while it is, work that only prepares a retry is no progress
        self.redact = redact
        self._known: set[str] = set()
        self._mutex = threading.Lock()
        self._stopped = False

    @abstractmethod
    def drain(self, *, flushing: bool) -> None:
        """Delivers what the journals held when it was called. Raises `Later` to be retried."""

    def first_needed(self, journal: Listing) -> int:
        """The earliest segment that must not be removed yet."""
        if journal.stream not in self.streams:
            return NEEDS_NOTHING
        return self.cursor(journal.name).segment

    @property
    def is_untidy(self) -> bool:
        """Whether it has files of its own still to remove."""
        return False

    def cursor(self, journal: str) -> Cursor:
        return self.ledger.cursors.get(journal, Cursor())

    def stop(self) -> None:
        with self._mutex:
            self._stopped = True

    def batches(self, limit: int) -> Iterator[list[Chunk]]:
        journals = [journal for journal in self.listing() if journal.stream in self.streams]
        return reader.batches(journals, self.ledger.cursors, limit)

    def listing(self) -> list[Listing]:
        if self._stopped:
            raise Stopped
        journals = self.source.journals()
        self._known = {journal.name for journal in journals}
        return journals

    def send(self, transport: Transport, body: bytes) -> Receipt:
        give_way()
        self.waiting_since = time.monotonic()
        try:
            return transport.send(body)
        finally:
            self.waiting_since = None

    def progress(self) -> None:
        if not self.failing:
            self.progressed_at = time.monotonic()

    def save(self, draft: Ledger) -> None:
        # On a full disk we carry on from memory: delivering is what makes room.
        with suppress(OSError):
            draft.save(self.source.spool, self.name)

    def draft(self) -> Ledger:
        return structs.replace(self.ledger)

    def commit(self, draft: Ledger, chunks: Iterable[Chunk] = ()) -> None:
        """Moves past `chunks`, and saves the counts in `draft` in the same step."""
        give_way()
        kept = {name: cursor for name, cursor in draft.cursors.items() if name in self._known}
        draft.cursors = kept | {chunk.journal: chunk.end for chunk in chunks}
        with self._mutex:
            if self._stopped:
                raise Stopped
            self.save(draft)
            self.ledger = draft
        self.progress()

    def decode(self, chunk: Chunk, draft: Ledger) -> codec.Decoded:
        """The spans to deliver. Those that are not are counted in `draft`."""
        give_way()
        decoded = codec.decode_spans(chunk.data, chunk.resource)
        if decoded.damaged:
            draft.dropped += decoded.damaged
            self.source.notices.warn(
                "damage",
                "a journal in %s is damaged; its unreadable lines are counted as dropped",
                self.source.spool.path,
            )
        if self.redact is None:
            return decoded
        return decoded._replace(spans=list(self._redacted(decoded.spans, self.redact, draft)))

    def _redacted(self, spans: list[Span], redact: Redact, draft: Ledger) -> Iterator[Span]:
        for span in spans:
            self.progress()  # the function may be slow
            resource = span.resource
            span.resource = dict(resource)  # it is shared, and `redact` may edit in place
            try:
                kept = redact(span)
                if kept is None:
                    draft.withheld += 1
                    continue
                kept.name, kept.attributes = text(kept.name), plain_attributes(kept.attributes)
                if kept.resource == resource:
                    kept.resource = resource
            except Exception as error:
                draft.dropped += 1
                self.source.notices.warn(
                    "redact",
                    "redact raised %s, or returned no Span; such spans are dropped and counted",
                    type(error).__name__,  # its text may quote what was to be hidden
                )
            else:
                yield kept
