"""An OTLP/HTTP receiver in a process of its own, which counts what arrives."""

import json
import multiprocessing
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen


def _service(group):
    pairs = group.resource.attributes
    return next(pair.value.string_value for pair in pairs if pair.key == "service.name")


def _serve(port, ready, delay_s, max_bytes):
    from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

    spans, histograms = [], {}  # each count comes with its service

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            time.sleep(delay_s)
            if len(body) > max_bytes:
                return self.answer(413)
            if self.path.endswith("traces"):
                for group in traces.ExportTraceServiceRequest.FromString(body).resource_spans:
                    spans.extend((_service(group), len(each.spans)) for each in group.scope_spans)
                return self.answer(200)
            for group in metrics.ExportMetricsServiceRequest.FromString(body).resource_metrics:
                for metric in (m for scope in group.scope_metrics for m in scope.metrics):
                    for point in metric.histogram.data_points:
                        series = str((group.resource, metric.name, point.attributes))
                        histograms[series] = _service(group), point.count
            return self.answer(200)

        def do_GET(self):
            counts = Counter(spans=0, samples=0)
            for signal, found in (("spans", spans), ("samples", histograms.values())):
                for service, count in found:
                    counts.update({signal: count, f"{service} {signal}": count})
            spans.clear()
            histograms.clear()
            self.answer(200, json.dumps(counts).encode())

        def answer(self, status, body=b""):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    server.handle_error = lambda *_: None
    ready.send(server.server_port)
    server.serve_forever()


@contextmanager
def endpoint(port=0, delay_s=0.0, max_bytes=1 << 30):
    """Yields the receiver's URL."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    server = context.Process(target=_serve, args=(port, theirs, delay_s, max_bytes), daemon=True)
    server.start()
    try:
        yield f"http://127.0.0.1:{ours.recv()}"
    finally:
        server.kill()
        server.join()


def arrived(url):
    """The spans and histogram samples that have come since the last call, also by service."""
    with urlopen(url) as response:
        return json.load(response)
