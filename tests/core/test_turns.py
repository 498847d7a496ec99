"""What the deliverer does to keep out of the job's way, and the job to keep out of its."""

from types import SimpleNamespace

import pytest

from otelbridge.core.state import SPANS
from otelbridge.export import turns
from tests.core.helpers import TRACE_DIR, record
from tests.support import jobs
from tests.support.receiver import Reply, wait_until


@pytest.fixture
def clock(monkeypatch):
    """Moves only when something sleeps, and calls `meanwhile` each time."""
    clock = SimpleNamespace(now=1000.0, meanwhile=lambda: None)

    def sleep(seconds):
        clock.now += seconds
        clock.meanwhile()

    monkeypatch.setattr(turns, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    monkeypatch.setattr(turns, "_turn_began_at", 0.0)
    return clock


def test_a_loan_lasts_only_while_we_compute_and_has_a_limit(clock):
    def loan():
        began = clock.now
        turns.lend_time()
        return clock.now - began

    assert loan() == 0
    turns.give_way()
    assert loan() == pytest.approx(0.03, abs=0.011)
    turns.give_way()
    clock.meanwhile = lambda: setattr(turns, "_turn_began_at", clock.now)
    assert loan() == pytest.approx(0.1, abs=0.011)


def test_we_stand_still_for_a_rotation_but_not_for_ever(clock, monkeypatch):
    monkeypatch.setattr(SPANS, "_backlog", [])
    turns.give_way()
    assert clock.now == pytest.approx(1000.01, abs=0.001)


@pytest.mark.parametrize(("cap", "asked"), [(1 << 20, True), (1 << 30, False)])
def test_the_job_is_asked_for_time_only_near_the_cap(
    configure, http_receiver, monkeypatch, cap, asked
):
    loans = []
    monkeypatch.setattr(turns, "lend_time", lambda: loans.append(1))
    monkeypatch.setattr("otelbridge.journal.writer._FLOOD_S", 1000)
    monkeypatch.setattr("otelbridge.export.courier._SLOW_S", 1000)
    http_receiver.behave = lambda *_: Reply(delay=1000)
    configure(max_disk_bytes=cap, **http_receiver.settings)
    record(3000)
    assert bool(loans) == asked
    http_receiver.stop()


def test_a_busy_writer_gets_its_next_segment_ready_made(configure, http_receiver):
    bridge = configure(**http_receiver.settings)
    ids = record(5000, "x" * 500)
    (blank,) = wait_until(lambda: list(TRACE_DIR.rglob("*.blank")))
    with blank.open("rb") as file:
        ids += record(4000, "y" * 500)
        assert file.read(22) == b'{"otelbridge_journal":'
    bridge.shutdown()
    assert http_receiver.ids() == ids
    assert list(TRACE_DIR.iterdir()) == []


def test_a_bridge_leaves_numpy_and_its_threads_to_the_job(http_receiver):
    done = jobs.run(
        """
        with configure():
            TimerStat(name="t").push(1)
        print("numpy" in sys.modules)
        """,
        http_receiver,
    )
    assert (done.stdout, http_receiver.timer_count()) == ("False\n", 1)
