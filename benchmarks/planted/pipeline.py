"""Requests that arrive at a steady rate, and pass through a decoder and model processes."""

from __future__ import annotations

import multiprocessing
import threading
import time
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from opentelemetry import propagate, trace

import otelbridge
from benchmarks.planted.cases import REQUESTS, Case

INTERVAL_SECONDS = 0.03
USUAL_SECONDS = {"decode": 0.005, "query": 0.005, "lookup": 0.004, "infer": 0.008}


def work(case: Case, place: str, request: int, branch: int = 0) -> None:
    faults = [each for each in case.faults if each.hits(place, branch, request)]
    time.sleep(USUAL_SECONDS[place] + sum(each.seconds for each in faults))
    if any(each.action == "raise" for each in faults):
        raise LookupError("no such user")


def service(case: Case, server: HTTPServer) -> None:
    tracer = trace.get_tracer("features")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            caller = propagate.extract({key.lower(): value for key, value in self.headers.items()})
            with (
                tracer.start_as_current_span("GET /features", caller, trace.SpanKind.SERVER),
                tracer.start_as_current_span("lookup"),
            ):
                work(case, "lookup", int(self.path[1:]))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    server.RequestHandlerClass = Handler
    for _ in range(REQUESTS):
        server.handle_request()


def decoder(case: Case, inbox, outboxes, port: int) -> None:
    timeline = otelbridge.Timeline("decoder")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for card in iter(inbox.get, None):
        card.record("decode_start")
        work(case, "decode", card.id)
        with card.activate(), suppress(LookupError):
            if case.options.get("service"):
                propagate.inject(headers := {})
                url = f"http://127.0.0.1:{port}/{card.id}"
                opener.open(urllib.request.Request(url, headers=headers)).close()
            else:
                with timeline.span("query"):
                    work(case, "query", card.id)
        card.record("decode_finish")
        for branch, outbox in enumerate(outboxes):
            outbox.put(card.fork(branch) if len(outboxes) > 1 else card)


def model(case: Case, branch: int, inbox, outbox) -> None:
    for card in iter(inbox.get, None):
        card.record("infer_start")
        work(case, "infer", card.id, branch)
        card.record("infer_finish")
        outbox.put(card)


def run(case: Case) -> None:
    otelbridge.configure("pipeline", trace_dir="traces")
    fork = multiprocessing.get_context("fork")
    branches = case.options.get("branches", 1)
    workers = (
        1 if any(f.place == "workers" for f in case.faults) else case.options.get("workers", 1)
    )
    requests, replies, *queues = (fork.SimpleQueue() for _ in range(2 + branches))
    server = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
    jobs = [(decoder, case, requests, queues, server.server_port)]
    jobs += [(model, case, n, queue, replies) for n, queue in enumerate(queues)] * workers
    jobs += [(service, case, server)] * bool(case.options.get("service"))
    processes = [fork.Process(target=job, args=rest, daemon=True) for job, *rest in jobs]
    for each in processes:
        each.start()
    time.sleep(0.5)
    sent: dict[int, float] = {}

    def send() -> None:
        began = time.monotonic()
        for number in range(REQUESTS):
            time.sleep(max(began + number * INTERVAL_SECONDS - time.monotonic(), 0))
            card = otelbridge.TimeCard(number)
            sent[number] = time.monotonic()
            card.record("enqueue")
            requests.put(card)

    threading.Thread(target=send).start()
    seconds, arrived = 0.0, {number: [] for number in range(REQUESTS)}
    for _ in range(REQUESTS * branches):
        card = replies.get()
        arrived[card.id].append(card)
        if len(arrived[card.id]) == branches:
            card = otelbridge.TimeCard.merge(arrived[card.id])
            card.record("reply")
            seconds += time.monotonic() - sent[card.id]
            card.finish()
    for queue in requests, *queues * workers:
        queue.put(None)
    for each in processes:
        each.join()
    Path("seconds-0").write_text(str(seconds))
