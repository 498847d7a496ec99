"""What ended runs have left in a trace directory, and delivering it on request."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from otelbridge.cards import CARD_ID
from otelbridge.config import Settings
from otelbridge.deliver.deliverer import Deliverer, Hooks
from otelbridge.deliver.ledger import METRICS, TRACES
from otelbridge.deliver.metric_sink import MetricSink
from otelbridge.deliver.shipment import Shipment
from otelbridge.journal import codec, reader
from otelbridge.journal.locks import Lock
from otelbridge.journal.spool import Manifest, Spool
from otelbridge.model import RUN_ID, UNFINISHED, Sample, Span
from otelbridge.notices import log


@dataclass
class Tally:
    """What one `send` has achieved."""

    delivered: int = 0
    undelivered: int = 0
    metric_points: int = 0
    samples_left_out: int = 0  # because no endpoint takes metrics
    incomplete: bool = False  # in some way that `undelivered` does not count
    trace_ids: dict[int, None] = field(default_factory=dict)


def spools_in(trace_dirs: Iterable[Path]) -> list[tuple[Spool, Manifest]]:
    found = []
    for spool in (spool for trace_dir in trace_dirs for spool in Spool.all_in(trace_dir)):
        if manifest := spool.manifest():
            found.append((spool, manifest))
        elif spool.journals():  # its manifest is damaged, but its journals may not be
            found.append((spool, Manifest()))
    return found


def deliver_backlog(
    spools: Iterable[tuple[Spool, Manifest]],
    settings: Settings,
    tally: Tally,
    patience_s: float,
    *,
    everything: bool,
) -> Callable[[Span | Sample], bool]:
    """Returns a test for what it has not covered, as Chrome traces may hold copies.

    A run that had no endpoint only gets its Chrome trace completed, unless `everything` is set.
    """
    deliverer = Deliverer(settings, Hooks())
    shipments, spans, runs, is_running = [], set(), set(), False
    for spool, manifest in spools:
        if manifest.redacted:
            log.warning("otelbridge: skipped %s: only a run with `redact` may send it", spool.path)
            tally.incomplete = True
        elif spool.has_live_writers() or not (lock := Lock.acquire(spool.lock_path)):
            log.warning("otelbridge: skipped %s: its job is still running", spool.path)
            is_running = True
        else:
            if everything or manifest.traces_to or manifest.chrome == "off":
                manifest = _redirected(manifest, settings)
            else:
                manifest = structs.replace(manifest, metrics_to=None)
            shipment = deliverer.take(spool, manifest, lock)
            shipment.is_rescue = True
            shipment.survey()
            for span in _owed(shipment):
                spans.add((span.trace_id, span.span_id))
                tally.trace_ids[span.trace_id] = None
            shipments.append((shipment, shipment.stats()))
    deliverer.start()
    deliverer.close(patience_s)
    for shipment, before in shipments:
        if TRACES in shipment.sinks:
            after = shipment.stats()
            tally.delivered += after.delivered - before.delivered
            tally.undelivered += before.pending - (after.delivered - before.delivered)
        metrics = shipment.sinks[METRICS]
        assert isinstance(metrics, MetricSink)
        tally.incomplete |= metrics.ledger.owing
        if shipment.manifest.metrics_to:
            runs |= {series.resource.get(RUN_ID) for series in metrics.current().values()}

    def is_new(item: Span | Sample) -> bool:
        if isinstance(item, Sample):
            return item.resource.get(RUN_ID) not in runs
        if is_running and UNFINISHED in item.attributes and CARD_ID in item.attributes:
            return False  # a stand-in for a root that may yet come
        return (item.trace_id, item.span_id) not in spans

    return is_new


def _redirected(manifest: Manifest, settings: Settings) -> Manifest:
    # With no endpoint its Chrome trace was the destination, and must not be taken for a copy.
    kept_files = not manifest.traces_to and manifest.chrome == "fallback"
    return structs.replace(
        manifest,
        traces_to=settings.traces.address if settings.traces else None,
        metrics_to=settings.metrics.address if settings.metrics else None,
        chrome="always" if kept_files else manifest.chrome,
    )


def _owed(shipment: Shipment) -> Iterator[Span]:
    if sink := shipment.sinks.get(TRACES):
        for journal in shipment.journals():
            if journal.stream == "spans":
                for chunk in reader.chunks(journal, sink.cursor(journal.name)):
                    yield from codec.decode_spans(chunk.data, chunk.resource).spans
