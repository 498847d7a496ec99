import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.receiver import PROTOCOLS, Receiver

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_SETTINGS = ("OTEL_", "OTELBRIDGE_", "SLURM_", "TORCHELASTIC_", "RANK", "WORLD_SIZE")
_KEPT = ("OTELBRIDGE_TEST_", "OTELBRIDGE_PURE_PYTHON")
_INTEGRATION = ("backends", "integrations", "probes", "long_runs", "sampling")


def _is_integration(path):
    return any(path.is_relative_to(Path(__file__).with_name(name)) for name in _INTEGRATION)


def pytest_ignore_collect(collection_path, config):
    """`make test` does not install all that those modules import."""
    is_left_out = config.option.markexpr == "not (integration or slow)"
    return (is_left_out and _is_integration(collection_path)) or None


def pytest_itemcollected(item):
    if _is_integration(item.path):
        item.add_marker("integration")


@pytest.fixture(autouse=True)
def _clean_surroundings(monkeypatch, tmp_path):
    for name in os.environ:
        if name.startswith(_SETTINGS) and not name.startswith(_KEPT):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(
    params=[pytest.param(p, marks=[pytest.mark.integration] * (p == "grpc")) for p in PROTOCOLS]
)
def receiver(request):
    """A running OTLP server, once for each protocol."""
    with Receiver(request.param) as server:
        yield server


@pytest.fixture
def http_receiver():
    with Receiver() as server:
        yield server
