"""A real Jaeger: its API, and its UI in headless Chromium.

To test one that is already running, set OTELBRIDGE_TEST_JAEGER to its OTLP/HTTP endpoint and
its UI, as in `http://localhost:4318,http://localhost:16686`.
"""

import os
import shlex
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import requests

from otelbridge.utils import find_free_port
from tests.support import needs
from tests.support.jaeger_relay import relay
from tests.support.perfetto import CHROMIUM_FLAGS
from tests.support.receiver import wait_until
from tests.support.servers import serving

_UNUSED_LISTENERS = (
    "admin.http.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
    "query.grpc-server.host-port",
)


class Jaeger(NamedTuple):
    endpoint: str
    ui: str

    def trace(self, trace_id, spans):
        """The trace as the API returns it, once that many spans of it are stored."""

        def stored():
            found = requests.get(f"{self.ui}/api/traces/{trace_id:032x}", timeout=30).json()["data"]
            return found and len(found[0]["spans"]) >= spans and found[0]

        return wait_until(stored)

    @contextmanager
    def browser(self, width=1200, height=1000):
        """A page. Chromium has only loopback of its own, so Playwright fetches the UI for it."""
        needs.module("playwright")
        from playwright.sync_api import sync_playwright

        def fetch(route):
            if route.request.url.startswith(f"{self.ui}/"):
                route.fulfill(response=route.fetch())
            else:
                route.abort()

        isolated = shlex.join(needs.loopback_only(needs.program("chromium")))
        with TemporaryDirectory() as folder, sync_playwright() as playwright:
            launcher = Path(folder, "chromium")
            launcher.write_text(f'#!/bin/sh\nexec {isolated} "$@"\n')
            launcher.chmod(0o700)
            with playwright.chromium.launch(executable_path=launcher, args=CHROMIUM_FLAGS) as app:
                page = app.new_page(viewport={"width": width, "height": height})
                page.set_default_timeout(90_000)
                page.route("**/*", fetch)
                yield page
                page.unroute_all(behavior="ignoreErrors")


@contextmanager
def running(storage="memory"):
    if storage == "memory" and (given := os.environ.get("OTELBRIDGE_TEST_JAEGER")):
        yield Jaeger(*(url.strip().rstrip("/") for url in given.split(",")))
        return
    collector, ui = find_free_port(), find_free_port()
    command = [
        needs.program("jaeger-all-in-one"),
        f"--collector.grpc-server.host-port=127.0.0.1:{collector}",
        f"--reporter.grpc.host-port=127.0.0.1:{collector}",
        f"--query.http-server.host-port=127.0.0.1:{ui}",
        *(f"--{listener}=127.0.0.1:0" for listener in _UNUSED_LISTENERS),
        "--collector.queue-size=100000",
        *(["--collector.num-workers=1"] if storage == "badger" else []),  # It stores in order.
    ]
    # JAEGER_DISABLED stops it from tracing itself, and Badger's files go in TMPDIR.
    variables = {"JAEGER_DISABLED": "true", "SPAN_STORAGE_TYPE": storage, "TMPDIR": os.getcwd()}
    with serving(command, [collector, ui], **variables), relay(collector) as endpoint:
        yield Jaeger(endpoint, f"http://127.0.0.1:{ui}")
