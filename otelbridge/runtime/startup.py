"""What the start-up hook imports, in a program that has not asked for otelbridge.

Such a program may take a tracer first and set its own provider later. The API then sends that
tracer's spans to the new provider, and so must we, although the tracer is one of ours.
"""

from __future__ import annotations

from typing import Any

from opentelemetry import trace as api

from otelbridge.interrupts import reraise_if_from_signal
from otelbridge.notices import warn_once
from otelbridge.runtime.lifecycle import runtime
from otelbridge.sdk import processor, providers

_set_provider = api._set_tracer_provider


def _set_and_follow(provider: Any, *arguments: Any, **keywords: Any) -> None:
    _set_provider(provider, *arguments, **keywords)
    try:
        if api.get_tracer_provider() is provider and provider is not processor.own_provider():
            _follow(provider)
    except Exception as error:
        reraise_if_from_signal(error)
        warn_once("follow", "earlier tracers do not use the program's provider: %r", error)


def _follow(provider: Any) -> None:
    for tracer in list(processor.own_provider()._handed_out):
        scope = tracer._instrumentation_scope
        about = scope.name, scope.version, scope.schema_url, scope.attributes
        tracer.start_span = provider.get_tracer(*about).start_span
    writer = runtime.bridge._writer if runtime.bridge else None
    if writer and providers.installed():
        processor.sample_with(provider.sampler)
        # With an endpoint, the program's own exporters send its spans, and none goes out twice.
        processor.join(provider).enabled = not writer.run.settings.traces


api._set_tracer_provider = _set_and_follow  # type: ignore[assignment]
