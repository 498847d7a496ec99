"""Spans to the OTLP endpoint."""

from __future__ import annotations

import shlex

from otelbridge.deliver.chrome_files import ChromeFiles
from otelbridge.deliver.ledger import TRACES, Ledger
from otelbridge.deliver.sink import Redact, Sink, Source
from otelbridge.deliver.transport import Later, Refused, TooLarge, Transport
from otelbridge.deliver.turns import give_way
from otelbridge.formats.otlp.encode import TraceRequest
from otelbridge.journal import codec
from otelbridge.journal.reader import Chunk

_LARGEST_BATCH = 2 << 20  # of journal, which is about half as much OTLP; servers take 4 MiB
_SUCCESSES_BEFORE_GROWING = 16


class TraceSink(Sink):
    name = TRACES

    def __init__(self, source: Source, redact: Redact | None, transport: Transport) -> None:
        super().__init__(source, redact)
        self._transport = transport
        budget = source.manifest.max_disk_bytes // 4
        self._refusals = ChromeFiles(source, "refused", budget, self.ledger)
        self._largest = self._limit = min(_LARGEST_BATCH, self._refusals.file_bytes // 2)
        self._successes = 0

    def drain(self, *, flushing: bool) -> None:
        # Halving starts again from the journal, so that a cursor never stands inside a request.
        while not all(map(self._deliver, self.batches(self._limit))):
            pass

    def stop(self) -> None:
        super().stop()
        self._refusals.close()

    def _deliver(self, batch: list[Chunk]) -> bool:
        """False if the batch size has changed."""
        draft = self.draft()
        body, count = self._encode(batch, draft)
        try:
            rejected, message = self.send(self._transport, body) if count else (0, "")
        except Later:
            self.failing = True
            raise
        except Refused as refusal:
            if self.source.is_rescue and refusal.cause:
                raise refusal.postponed() from None
            if isinstance(refusal, TooLarge) and count > 1:
                self._limit = sum(len(chunk.data) for chunk in batch) // 2
                self._successes = 0
                return False
            rejected, message = count, str(refusal)
        self.failing = False
        rejected = min(rejected, count)
        draft.delivered += count - rejected
        if rejected:
            self._keep(batch, draft, rejected, count, message)
        elif message:
            self.source.notices.warn("remark", "%s remarks: %s", self._address, message)
        self.commit(draft, batch)
        self._successes += 1
        if self._successes >= _SUCCESSES_BEFORE_GROWING and self._limit < self._largest:
            self._limit, self._successes = min(2 * self._limit, self._largest), 0
            return False
        return True

    def _encode(self, batch: list[Chunk], draft: Ledger) -> tuple[bytes, int]:
        request, count = TraceRequest(), 0
        for chunk in batch:
            give_way()
            quick = None if self.redact else codec.decode_quickly(chunk.data, chunk.resource)
            plain, spans = quick or ([], self.decode(chunk, draft).spans)
            unfit = request.add_plain(plain, chunk.resource) + request.add(spans)
            count += len(plain) + len(spans) - unfit
            if unfit:
                draft.dropped += unfit
                self.source.notices.warn(
                    "unfit", "spans with an id or a time that OTLP cannot hold are being dropped"
                )
        return bytes(request), count

    def _keep(self, batch: list[Chunk], draft: Ledger, rejected: int, count: int, why: str) -> None:
        """The whole batch is kept, since a partial success does not say which it rejected."""
        mode, trace_dir = self.source.manifest.chrome, self.source.spool.trace_dir
        lost = rejected if mode == "off" else 0
        if mode == "fallback":
            spans = [span for chunk in batch for span in self.decode(chunk, Ledger()).spans]
            try:
                lost = self._refusals.write(draft, spans, (), rejected)
            except OSError:
                lost, mode = rejected, "off"
        draft.refused += rejected - lost
        draft.dropped += lost
        where = self._refusals.pattern if mode == "fallback" else trace_dir
        command = f"otelbridge send {shlex.quote(str(trace_dir))} --endpoint URL"
        fate = f"kept in {where}; send them with `{command}`"
        self.source.notices.warn(
            ("refused", mode, why[:8]),
            "%s refused %d of %d spans (%s). Refused spans are %s",
            *(self._address, rejected, count, why),
            "dropped and counted, with no Chrome trace to keep them" if mode == "off" else fate,
        )

    @property
    def _address(self) -> str:
        return self._transport.destination.address
