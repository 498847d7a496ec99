"""Setting up the process that delivers for a run."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from msgspec import structs

from otelbridge.bridge import lifecycle
from otelbridge.bridge.lifecycle import Bridge
from otelbridge.bridge.member import Member
from otelbridge.bridge.objects import Objects
from otelbridge.bridge.run import VARIABLE, Run
from otelbridge.config import Settings
from otelbridge.core import samples
from otelbridge.deliver.deliverer import Deliverer, Hooks
from otelbridge.deliver.ledger import METRICS, PROCESSORS
from otelbridge.deliver.processor_sink import Audience
from otelbridge.formats.values import tagged, text
from otelbridge.journal.measurements import SDK_POINT, series
from otelbridge.model import Attributes
from otelbridge.notices import log
from otelbridge.sdk import metrics, providers
from otelbridge.sdk import processor as sdk_spans
from otelbridge.sdk.processor import JournalSpanProcessor
from otelbridge.sdk.spans import Guarded, Replayer


class _Instruments(metrics.Readers):
    """Also notes what it collects in the journal, for the Chrome trace's counters."""

    _last: list[Any] | None = None

    def collect(self) -> Any:
        if self._last is not None:
            return self._last[0]
        data = super().collect()
        for name, value, attributes in metrics.points(data) if data else ():
            samples.sample(series(SDK_POINT, text(name)), value, None, tagged(attributes))
        return data

    def collect_for_the_last_time(self) -> None:
        """While the journal is still open."""
        self._last = [self.collect()]


def start_run(
    settings: Settings, objects: Objects, named: Attributes, *, named_endpoint: bool
) -> Bridge:
    provider = objects.tracer_provider
    if not named_endpoint:  # the application's exporters own the network
        settings = structs.replace(
            settings,
            traces=None if provider else settings.traces,
            metrics=None if metrics.installed() else settings.metrics,
        )
    if provider and objects.redact:
        log.warning(
            "otelbridge: redact cannot see what the provider hands straight to its processors"
        )
    sampler = provider.sampler if provider else providers.environment_sampler()
    run = Run(
        settings,
        token=os.urandom(8).hex(),
        pid=os.getpid(),
        resource=named,
        environment_name=os.environ.get("OTEL_SERVICE_NAME"),
        ratio=providers.Ratio.of(sampler) if provider else None,
        redact=objects.redact_name,
    )
    member = Member(run, {**providers.environment_resource(), **named}, lifecycle.arrange_exit)
    bridge = Bridge(member)
    readers = _Instruments(objects.metric_readers, member.resource())
    deliverer = Deliverer(settings, Hooks(objects.redact, _audience(objects), readers))
    try:
        spool, lock = run.settle_in(lambda spool: (spool, spool.claim(run.manifest())))
    except OSError as error:
        log.warning("otelbridge: no directory is writable, so nothing is recorded: %s", error)
    else:
        trace_dir = str(spool.trace_dir)
        member.run = structs.replace(run, settings=structs.replace(settings, trace_dir=trace_dir))
        member.spool, member.deliverer = spool, deliverer
        bridge._shipment = deliverer.take(spool, spool.manifest() or run.manifest(), lock, own=True)
        readers.feed(bridge._shipment.sinks[METRICS].current)
        deliverer.start()
        os.environ[VARIABLE] = member.run.variable()
        _join_provider(bridge, member, objects)
    bridge._last_words.append(readers.collect_for_the_last_time)
    bridge._owned = [*objects.span_processors, *objects.metric_readers]
    sdk_spans.sample_with(sampler)
    lifecycle.activate(bridge, member, is_family=False)
    return bridge


def _audience(objects: Objects) -> Audience | None:
    provider = objects.tracer_provider
    if provider is None:
        replayer = Replayer(providers.generous_limits(), {})
        return (
            Audience(replayer, objects.span_processors, list) if objects.span_processors else None
        )
    replayer = Replayer(providers.limits_of(provider), dict(provider.resource.attributes))
    return Audience(replayer, objects.span_processors, partial(_others, provider))


def _others(provider: Any) -> list[Any]:
    processors = providers.processors_of(provider)
    return [each for each in processors if not isinstance(each, JournalSpanProcessor)]


def _join_provider(bridge: Bridge, member: Member, objects: Objects) -> None:
    processor = sdk_spans.join(objects.tracer_provider)
    watchers = [] if objects.redact else objects.span_processors  # a live span holds raw values
    only = PROCESSORS if objects.tracer_provider else None

    def catch_up(timeout_s: float) -> bool:
        deliverer = member.deliverer
        return deliverer.flush(timeout_s, only) if deliverer else member.flush(timeout_s)

    def leave() -> None:
        processor.watchers = processor.catch_up = None

    processor.enabled, processor.catch_up = True, catch_up
    processor.watchers = Guarded(watchers) if watchers else None
    bridge._cleanups.append(leave)
    if provider := objects.tracer_provider:
        lifecycle.after_our_exit(providers.take_over_exit(provider))
        bridge._in_forked_child.append(partial(_reroute, provider, processor, watchers))


def _reroute(provider: Any, processor: JournalSpanProcessor, given: list[Any]) -> None:
    """A child's copies of the processors would lose their queues with it, so ours stand in."""
    processor.maker, processor.watchers = "sdk", Guarded([*_others(provider), *given])
    providers.keep_only(provider, processor)
