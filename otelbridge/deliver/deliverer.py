"""Delivers one run's spool, and what dead runs have left beside it."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple

from otelbridge.config import Settings
from otelbridge.core.state import SAMPLES, SPANS
from otelbridge.deliver import transport, turns
from otelbridge.deliver.chrome_sink import ChromeSink, FallbackSink
from otelbridge.deliver.courier import Courier
from otelbridge.deliver.ledger import CHROME, METRICS, PATIENCE_S, PROCESSORS, TRACES, primary_sink
from otelbridge.deliver.metric_sink import Instruments, MetricSink
from otelbridge.deliver.processor_sink import Audience, ProcessorSink
from otelbridge.deliver.shipment import Shipment
from otelbridge.deliver.sink import Redact, Sink
from otelbridge.deliver.trace_sink import TraceSink
from otelbridge.journal import machine
from otelbridge.journal.locks import Lock
from otelbridge.journal.spool import Manifest, Spool
from otelbridge.journal.writer import supply_blanks
from otelbridge.notices import log, warn_once

_TICK_S = 0.25
_ADOPTION_PERIOD_S = 30.0


class Hooks(NamedTuple):
    """What only the process that called `configure()` can supply."""

    redact: Redact | None = None
    audience: Audience | None = None
    instruments: Instruments | None = None


class Deliverer:
    def __init__(self, settings: Settings, hooks: Hooks) -> None:
        self._settings = settings
        self._hooks = hooks
        destinations = {TRACES: settings.traces, METRICS: settings.metrics}
        self._transports = {name: transport.connect(to) for name, to in destinations.items() if to}
        self._addresses = {name: to.address for name, to in destinations.items() if to}
        self._shipments: tuple[Shipment, ...] = ()
        self._own: Shipment | None = None
        self._couriers: dict[str, Courier] = {}
        self._changed = threading.Condition()
        self._bell: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a signal handler
        self._ticket = self._served = 0
        self._round_at = time.monotonic() + settings.span_delay_s
        self._requests: dict[Path, int] = {}  # other processes' flushes, and their tickets
        self._keeping = threading.Lock()
        self._closed = False

    def take(self, spool: Spool, manifest: Manifest, lock: Lock, *, own: bool = False) -> Shipment:
        shipment = Shipment(spool, manifest, lock)
        shipment.sinks = {sink.name: sink for sink in self._sinks_for(shipment, own=own)}
        self._shipments += (shipment,)
        if not shipment.is_spent():
            self._round_at = 0.0
        if own:
            self._own = shipment
        return shipment

    def start(self) -> None:
        for name in (TRACES, METRICS, CHROME, PROCESSORS):
            sinks = partial(self._sinks_named, name)
            if name != PROCESSORS or sinks():
                self._couriers[name] = Courier(
                    name, sinks, self._changed, self._addresses.get(name)
                )
        self._adopt()
        threading.Thread(target=self._keep, name="otelbridge-keeper", daemon=True).start()

    def nudge(self, *, flooding: bool) -> None:
        """From a thread that has just opened a segment."""
        self._bell.put(None)
        if flooding and not self._trouble(TRACES):
            turns.lend_time()

    def flush(self, timeout_s: float | None, only: str | None = None) -> bool:
        """Whether everything recorded so far has been dealt with."""
        couriers = [each for each in self._couriers.values() if only in (None, each.name)]
        with self._changed:
            ticket = self._new_ticket()

            def done() -> bool:
                return all(courier.done >= ticket for courier in couriers)

            self._changed.wait_for(lambda: done() or self._closed, timeout_s)
            return done()

    def close(self, patience_s: float = PATIENCE_S) -> bool:
        """Delivers while that makes progress. Returns whether our spool still has writers."""
        try:
            self._wait_while_progressing(list(self._couriers.values()), patience_s)
            for name in self._couriers.keys() - {CHROME}:
                self._couriers[name].stop(self._ticket)
            self._watch_endpoint()
            if self._transports:
                # Once more, now that it is certain what the endpoint has not taken.
                self._wait_while_progressing([self._couriers[CHROME]], patience_s)
        finally:
            with self._keeping, self._changed:
                self._closed = True
                self._changed.notify_all()
            self._bell.put(None)
            for courier in self._couriers.values():
                courier.stop(self._ticket)
            unattended = [shipment for shipment in self._shipments if shipment.finish()]
            for connection in self._transports.values():
                connection.close()
        return self._own in unattended

    def _sinks_for(self, shipment: Shipment, *, own: bool) -> list[Sink]:
        manifest, settings = shipment.manifest, self._settings
        redact, audience, instruments = self._hooks if own else Hooks(self._hooks.redact)
        endpoint = self._transports.get(METRICS) if manifest.metrics_to else None
        interval_s = settings.metric_interval_s if own else 0.0  # a dead run has no more to add
        metrics = MetricSink(
            shipment, endpoint, instruments, interval_s, delta=settings.delta_metrics
        )
        sinks: list[Sink] = [metrics]
        traces = None
        if manifest.traces_to:
            sinks.append(traces := TraceSink(shipment, redact, self._transports[TRACES]))
        if traces and manifest.chrome == "fallback":
            senders = {"spans": traces, "samples": metrics}
            sinks.append(FallbackSink(shipment, redact, senders, self._trouble))  # type: ignore[arg-type]
        elif manifest.chrome != "off":
            sinks.append(ChromeSink(shipment, redact))
        if audience or primary_sink(manifest) == PROCESSORS:
            sinks.append(ProcessorSink(shipment, redact, audience))
        return sinks

    def _sinks_named(self, name: str) -> list[Sink]:
        return [shipment.sinks[name] for shipment in self._shipments if name in shipment.sinks]

    def _trouble(self, name: str) -> str | None:
        return self._couriers[name].trouble() if name in self._transports else None

    def _new_ticket(self) -> int:
        with self._changed:
            self._ticket += 1
            self._bell.put(None)
            return self._ticket

    def _wait_while_progressing(self, couriers: Iterable[Courier], patience_s: float) -> None:
        began = time.monotonic()
        with self._changed:
            ticket = self._new_ticket()
            while True:
                since = max([began, *(shipment.surveyed_at for shipment in self._shipments)])
                deadlines = [
                    deadline
                    for courier in couriers
                    if courier.done < ticket
                    and (deadline := max(since, courier.progressed_at) + patience_s)
                    > max(time.monotonic(), courier.held_until)
                ]
                if not deadlines:
                    return
                self._changed.wait(min(deadlines) - time.monotonic())

    def _keep(self) -> None:
        """Wakes the couriers when there is news, and tidies up behind them."""
        delay_s, swept_at, seen_news = self._settings.span_delay_s, 0.0, None
        adopt_at = time.monotonic() + _ADOPTION_PERIOD_S
        while True:
            with suppress(Empty):
                self._bell.get(timeout=min(_TICK_S, delay_s))
                while True:
                    self._bell.get_nowait()
            with self._keeping:
                if self._closed:
                    return
                try:
                    now, news = time.monotonic(), self._news()
                    if now >= adopt_at:
                        adopt_at = now + _ADOPTION_PERIOD_S
                        self._adopt()
                    piling_up = news != seen_news and self._read_news()
                    seen_news = news
                    if piling_up or self._ticket > self._served or now >= self._round_at:
                        self._round_at = now + delay_s
                        self._start_round()
                    self._watch_endpoint()
                    self._answer_requests()
                    if any(c.progressed_at > swept_at for c in self._couriers.values()):
                        swept_at = now
                        self._sweep()
                except Exception as error:
                    warn_once(("keeper", type(error)), "cannot look after the journals: %r", error)

    def _watch_endpoint(self) -> None:
        trouble = next(filter(None, map(self._trouble, self._transports)), None)
        for shipment in self._shipments:
            chrome = shipment.sinks.get(CHROME)
            if trouble and isinstance(chrome, FallbackSink):
                self._couriers[CHROME].wake(0)  # which announces it, once there is a file to name
            elif trouble and shipment is (self._own or shipment):
                shipment.announce_outage(f"{trouble}. What it has not taken is in the journal")
            elif not trouble and not (chrome and chrome.is_untidy):
                shipment.notices.withdraw("outage")

    def _news(self) -> int | None:
        with suppress(OSError):
            return self._own.spool.files.stat().st_mtime_ns if self._own else None
        return None

    def _read_news(self) -> bool:
        """Notes other processes' flushes. Returns whether a full segment is waiting."""
        assert self._own
        journals = self._own.journals()
        supply_blanks(journals, self._own.manifest.journal_bytes)
        for request in self._own.spool.flush_requests():
            if request not in self._requests:
                self._requests[request] = self._new_ticket()
        return any(len(journal.segments) > 1 for journal in journals)

    def _start_round(self) -> None:
        self._served = ticket = self._ticket  # first: the survey must come after the flush
        if self._own and self._own.restore():
            SPANS.renew()
            SAMPLES.renew()
        for shipment in self._shipments:
            shipment.survey()
        for courier in self._couriers.values():
            courier.wake(ticket)

    def _answer_requests(self) -> None:
        done = min(courier.done for courier in self._couriers.values())
        for request, ticket in list(self._requests.items()):
            if ticket <= done or not request.exists():
                request.unlink(missing_ok=True)
                del self._requests[request]

    def _sweep(self) -> None:
        for shipment in self._shipments:
            shipment.sweep()
            if any(sink.is_untidy for sink in shipment.sinks.values()):
                self._couriers[CHROME].wake(0)
            if self._own and shipment is not self._own and shipment.is_spent():
                self._shipments = tuple(each for each in self._shipments if each is not shipment)
                shipment.finish()

    def _adopt(self) -> None:
        """Takes over what dead runs in our directory owed to our endpoint, or to a file."""
        for spool in Spool.all_in(self._own.spool.trace_dir) if self._own else ():
            with suppress(OSError, ValueError):
                if any(spool.path == shipment.spool.path for shipment in self._shipments):
                    continue
                manifest = spool.manifest()
                if not manifest or not self._may_adopt(spool, manifest):
                    continue
                if lock := Lock.acquire(spool.lock_path):
                    log.info("otelbridge: delivering what was left in %s", spool.path)
                    self.take(spool, manifest, lock)

    def _may_adopt(self, spool: Spool, manifest: Manifest) -> bool:
        owed = {TRACES: manifest.traces_to, METRICS: manifest.metrics_to}
        return (
            all(to is None or to == self._addresses.get(name) for name, to in owed.items())
            and primary_sink(manifest) != PROCESSORS
            and (self._hooks.redact is not None or not manifest.redacted)
            and (manifest.machine == machine.machine_id() or machine.is_local_disk(spool.path))
            and not spool.has_deliverer()
            and not spool.has_live_writers()  # they will find a deliverer for themselves
        )
