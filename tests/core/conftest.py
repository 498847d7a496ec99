import pytest

import otelbridge
from otelbridge import notices
from otelbridge.core.spans import open_spans


@pytest.fixture
def seen():
    with otelbridge.testing.capture() as captured:
        yield captured


@pytest.fixture
def configure():
    """`otelbridge.configure` in this process, shut down after the test."""
    bridges = []

    def configure(**settings):
        bridges.append(otelbridge.configure(**settings))
        return bridges[-1]

    yield configure
    for bridge in bridges:
        bridge.shutdown()


@pytest.fixture(autouse=True)
def _nothing_said_yet():
    notices.warn_once.__self__._said.clear()


@pytest.fixture(autouse=True)
def _no_spans_left_open():
    yield
    open_spans().clear()
