"""A real MLflow server, which takes OTLP itself and answers only once it has stored."""

from base64 import b64decode

import pytest
import requests

import otelbridge
from otelbridge.utils import find_free_port
from tests.support import jobs, needs
from tests.support.servers import serving

pytestmark = pytest.mark.xdist_group("mlflow")

# These stop it from reaching out to the internet, and from starting job runners.
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("mlflow"), find_free_port()
    command = [
        needs.program("mlflow"),
        "server",
        f"--backend-store-uri=sqlite:///{directory}/mlflow.db",
        f"--artifacts-destination={directory}",
        "--host=127.0.0.1",
        f"--port={port}",
        "--workers=1",
    ]
    with serving(command, [port], **QUIET):
        yield f"http://127.0.0.1:{port}"


def aimed_at(mlflow):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": mlflow,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-mlflow-experiment-id=0",
        "OTEL_METRICS_EXPORTER": "none",
    }


def number(encoded):
    return int.from_bytes(b64decode(encoded), "big")


def assert_stored(mlflow, spans):
    stored = []
    for trace_id in {span.trace_id for span in spans}:
        query = {"trace_id": f"tr-{trace_id:032x}", "allow_partial": "true"}
        reply = requests.get(f"{mlflow}/api/3.0/mlflow/traces/get", query, timeout=60)
        stored += reply.json()["trace"]["spans"]
    assert len(stored) == len(spans)
    assert {
        number(each["span_id"]): (
            each["name"],
            number(each.get("parent_span_id", "")) or None,
            each["start_time_unix_nano"],
            each["end_time_unix_nano"],
            [number(link["span_id"]) for link in each.get("links", ())],
        )
        for each in stored
    } == {
        span.span_id: (
            span.name,
            span.parent_id,
            span.start_ns,
            span.end_ns,
            [link.span_id for link in span.links],
        )
        for span in spans
    }


def test_it_stores_every_span_of_the_demo(mlflow):
    done = jobs.cli("demo", "--trace-dir", "traces", **aimed_at(mlflow))
    assert "otelbridge:" not in done.stderr
    spans = list(otelbridge.read("traces"))
    assert any(span.links for span in spans)
    assert_stored(mlflow, spans)


def test_doctor_finds_it_healthy(mlflow):
    assert "takes traces" in jobs.cli("doctor", **aimed_at(mlflow)).stdout


def test_without_an_experiment_it_says_why_and_the_spans_can_be_sent_later(mlflow):
    done = jobs.run("configure(); Timeline(0).event('a')", OTEL_EXPORTER_OTLP_ENDPOINT=mlflow)
    assert "x-mlflow-experiment-id" in done.stderr
    (span,) = otelbridge.read("otelbridge-traces")
    jobs.cli("send", "otelbridge-traces", **aimed_at(mlflow))
    assert_stored(mlflow, [span])


def test_a_burst_that_it_cannot_store_within_the_timeout_arrives_whole(mlflow):
    job = """
        bridge, timeline = configure(chrome="always"), Timeline(0)
        for _ in range(10):
            with timeline.span("step"):
                for _ in range(599):
                    timeline.event("work")
        print(bridge.flush(120))
    """
    assert jobs.run(job, **aimed_at(mlflow), OTEL_EXPORTER_OTLP_TIMEOUT=2).stdout == "True\n"
    spans = list(otelbridge.read("otelbridge-traces"))
    assert len(spans) == 6000
    assert_stored(mlflow, spans)
