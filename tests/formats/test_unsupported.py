"""Formats that are not read are named, with what to do."""

import gzip
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import otelbridge
from otelbridge.formats import unsupported
from tests.support import needs

SAMPLES = Path(__file__).with_name("samples")
ZIPKIN = {"traceId": "5af7183fb1d4cf5f", "id": "352bff9a74ca9ad2", "timestamp": 1, "duration": 2}
KERNELS = '"Kind","Agent_Id","Queue_Id","Kernel_Name","Correlation_Id","Start_Timestamp"\n'


def refusal(data):
    Path("input").write_bytes(data)
    with pytest.raises(ValueError, match="which is not read") as raised:
        list(otelbridge.read("input"))
    return str(raised.value)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (json.dumps([ZIPKIN]), "Zipkin"),
        (json.dumps([[ZIPKIN], [ZIPKIN]], indent=2), "Zipkin"),
        ('{"rocprofiler-sdk-tool": [{"metadata": {}}]}', "rocprofv3's JSON"),
        (KERNELS + '"KERNEL_DISPATCH",1,1,"gemm",1,5\n', "rocprofv3's CSV"),
    ],
)
@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_text_formats(text, name, packed):
    assert name in refusal(packed(text.encode()))


def test_rocprofv3s_database():
    with closing(sqlite3.connect("results.db")) as database:
        database.execute("create table rocpd_kernel_dispatch (id)")
    assert "rocprofv3's database" in refusal(Path("results.db").read_bytes())


def test_perfetto_protobuf():
    needs.module("perfetto")
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

    trace = Trace()
    trace.packet.add().track_descriptor.name = "main"
    for time_ns, kind in (1, 1), (9, 2):
        packet = trace.packet.add(timestamp=time_ns, trusted_packet_sequence_id=1)
        packet.track_event.type = kind
    assert "traceconv json" in refusal(trace.SerializeToString())


@pytest.mark.slow
def test_an_xplane_from_tensorflows_profiler():
    needs.module("tensorflow")
    code = "import tensorflow as tf\nwith tf.profiler.experimental.Profile('.'): tf.ones(4) + 1"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    [path] = Path().rglob("*.xplane.pb")
    assert "XPlane" in refusal(path.read_bytes())


@pytest.mark.parametrize("path", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_no_part_of_a_format_that_is_read_is_taken_for_one(path):
    data = path.read_bytes()
    assert not any(unsupported.advice(data[:size]) for size in range(len(data) + 1))
