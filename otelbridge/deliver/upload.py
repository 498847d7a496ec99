"""Sends spans and samples that were read from files."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from otelbridge import totals
from otelbridge.config import Destination, Settings
from otelbridge.deliver import transport
from otelbridge.deliver.backlog import Tally
from otelbridge.deliver.transport import Failure, Later, Receipt, TooLarge, Unsupported
from otelbridge.formats.otlp.encode import encode_spans
from otelbridge.model import RUN_ID, Sample, Span
from otelbridge.notices import Notices, log
from otelbridge.sdk.metrics import encoded, metrics_data
from otelbridge.totals import Series, Totals

_BATCH = 2000
_LARGEST_REQUEST = 3 << 20
_T = TypeVar("_T")


def upload(
    items: Iterable[Span | Sample], settings: Settings, tally: Tally, patience_s: float
) -> None:
    assert settings.traces
    endpoint = _Endpoint(settings.traces, patience_s)
    spans: list[Span] = []
    samples: list[Sample] = []

    def send_spans() -> None:
        taken = endpoint.send(spans, encode_spans)
        tally.delivered += taken
        tally.undelivered += len(spans) - taken
        tally.trace_ids.update(dict.fromkeys(span.trace_id for span in spans if taken))
        spans.clear()

    try:
        for item in items:
            if isinstance(item, Sample):
                samples.append(item)
                continue
            spans.append(item)
            if len(spans) >= _BATCH:
                send_spans()
    except Exception:  # a later input is bad, and the earlier ones should not go in part
        send_spans()
        raise
    send_spans()
    if samples and settings.metrics and not endpoint.given_up:
        series, endpoint = _series(samples), _Endpoint(settings.metrics, patience_s)
        for start in range(0, len(series), _BATCH):
            tally.metric_points += endpoint.send(series[start : start + _BATCH], _encode_series)
        tally.incomplete |= tally.metric_points < len(series) and not endpoint.unsupported
    if not tally.metric_points:
        tally.samples_left_out = len(samples)


class _Endpoint:
    def __init__(self, destination: Destination, patience_s: float) -> None:
        self._transport = transport.connect(destination)
        self._destination = destination
        self._patience_s = patience_s
        self._notices = Notices()
        self.given_up = self.unsupported = False

    def send(self, items: Sequence[_T], encode: Callable[[Sequence[_T]], bytes]) -> int:
        """How many were taken."""
        if not items or self.given_up:
            return 0
        try:
            body = encode(items)
            if len(body) > _LARGEST_REQUEST and len(items) > 1:
                raise TooLarge("")
            rejected, why = self._insist(body)
        except Failure as failure:
            if isinstance(failure, TooLarge) and (half := len(items) // 2):
                return self.send(items[:half], encode) + self.send(items[half:], encode)
            self.unsupported = isinstance(failure, Unsupported)
            self.given_up = self.unsupported or isinstance(failure, Later)
            rejected, why = len(items), str(failure)
        if rejected:
            where = self._destination
            self._notices.warn(why[:8], "%s did not take %s: %s", where.address, where.signal, why)
        return max(0, len(items) - rejected)

    def _insist(self, body: bytes) -> Receipt:
        deadline, pause_s = time.monotonic() + self._patience_s, 0.1
        while True:
            try:
                return self._transport.send(body)
            except Later as later:
                # A server that names a time is alive, and worth a longer wait.
                limit = deadline + (60 if later.after_s else 0)
                if time.monotonic() + (wait_s := later.after_s or pause_s) > limit:
                    raise
                time.sleep(wait_s)
                pause_s *= 2


def _series(samples: list[Sample]) -> list[Series]:
    """Gauges point by point; histograms and counters added up."""
    readings = [sample for sample in samples if sample.kind == "gauge"]
    gauges = totals.gauge_points(readings)
    if merged := len(readings) - len(gauges):
        log.warning("otelbridge: %d gauge samples gave way to a later one within 1 ms", merged)
    summed: Totals = {}
    values: dict[int, list[Sample]] = {}
    for sample in samples:
        if sample.kind != "gauge":
            series = totals.series_for(summed, sample, str(sample.resource.get(RUN_ID, "file")))
            values.setdefault(id(series), []).append(sample)
            series.add_exemplar(sample)
    for series in summed.values():
        members = values[id(series)]
        series.start_ns = min(sample.time_ns for sample in members) - 1
        series.add([sample.value for sample in members], max(s.time_ns for s in members))
    return [*summed.values(), *gauges]


def _encode_series(series: Sequence[Series]) -> bytes:
    return encoded(metrics_data(series, delta=False, until_now=False))
