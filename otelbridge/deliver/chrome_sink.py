"""Spans and samples to Chrome traces: all of them, or those that the endpoint has not taken."""

from __future__ import annotations

from collections.abc import Callable

from otelbridge.deliver.chrome_files import ChromeFiles
from otelbridge.deliver.ledger import CHROME, Ledger
from otelbridge.deliver.sink import NEEDS_NOTHING, Redact, Sink, Source
from otelbridge.deliver.transport import Later
from otelbridge.deliver.turns import give_way
from otelbridge.journal import reader
from otelbridge.journal.codec import StreamName
from otelbridge.journal.measurements import decode_samples
from otelbridge.journal.reader import Chunk
from otelbridge.journal.spool import Listing
from otelbridge.model import Sample, Span
from otelbridge.notices import log

_LARGEST_BATCH = 256 << 10  # the job cannot have a turn while one is laid out


class ChromeSink(Sink):
    name = CHROME
    streams = ("spans", "samples")
    _prefix, _share = "trace", 2

    def __init__(self, source: Source, redact: Redact | None) -> None:
        super().__init__(source, redact)
        budget = source.manifest.max_disk_bytes // self._share
        self._files = ChromeFiles(source, self._prefix, budget, self.ledger)
        self._limit = min(_LARGEST_BATCH, self._files.file_bytes // 4)  # events outgrow lines

    def drain(self, *, flushing: bool) -> None:
        for batch in self.batches(self._limit):
            self._write(batch)

    def stop(self) -> None:
        super().stop()
        self._files.close()

    def save(self, draft: Ledger) -> None:
        """Must succeed, because recovery cuts the files back to what the saved ledger lists."""
        draft.save(self.source.spool, self.name)

    def _write(self, batch: list[Chunk]) -> None:
        draft = self.draft()
        spans: list[Span] = []
        samples: list[Sample] = []
        for chunk in batch:
            if chunk.journal.endswith("spans"):
                spans += self.decode(chunk, draft).spans
            else:
                give_way()
                samples += decode_samples(chunk.data, chunk.resource)[0]
        try:
            lost = self._files.write(draft, spans, samples, len(spans))
            draft.delivered += len(spans) - lost
            draft.dropped += lost
            self.commit(draft, batch)
        except OSError as error:
            raise Later(f"cannot write {self._files.pattern}: {error.strerror}") from None


class FallbackSink(ChromeSink):
    """Copies the backlog while the endpoint is in trouble, and tidies up once it has caught up.

    The journals keep the originals, so this sink counts for nothing and holds little back.
    """

    _prefix, _share = "unsent", 4

    def __init__(
        self,
        source: Source,
        redact: Redact | None,
        senders: dict[StreamName, Sink],
        trouble: Callable[[str], str | None],
    ) -> None:
        super().__init__(source, redact)
        self._senders = senders
        self._trouble = trouble

    def drain(self, *, flushing: bool) -> None:
        journals = self.listing()
        troubles = {stream: self._trouble(sink.name) for stream, sink in self._senders.items()}
        reason = troubles["spans"] or troubles["samples"]
        if reason is None:
            self._tidy(journals)
            return
        cursors = dict(self.ledger.cursors)
        for journal in journals:
            if journal.stream == "spans":
                sent = self._senders["spans"].cursor(journal.name)
                cursors[journal.name] = max(sent, self.cursor(journal.name))
        behind = [journal for journal in journals if troubles[journal.stream]]
        for batch in reader.batches(behind, cursors, self._limit):
            self._write(batch)
            if self.ledger.files:
                self._announce(reason)
            if not any(self._trouble(sink.name) for sink in self._senders.values()):
                return

    def first_needed(self, journal: Listing) -> int:
        # Samples are added up long before they are sent; the latest are kept for the picture.
        if journal.stream == "samples" and self._senders["samples"].ledger.owing:
            return max([self.cursor(journal.name).segment, *journal.segments[-1:]])
        return NEEDS_NOTHING

    @property
    def is_untidy(self) -> bool:
        return bool(self.ledger.files)

    def _announce(self, reason: str) -> None:
        self.source.announce_outage(f"{reason}. What it has not taken is in {self._files.pattern}")

    def _tidy(self, journals: list[Listing]) -> None:
        sender = self._senders["spans"]
        copied = [journal.name for journal in journals if journal.stream == "spans"]
        if self.ledger.files and all(sender.cursor(name) >= self.cursor(name) for name in copied):
            draft = Ledger(files=self.ledger.files)
            self._files.clear(draft)
            self.commit(draft)
            log.info("otelbridge: the backlog is delivered, so %s is removed", self._files.pattern)
