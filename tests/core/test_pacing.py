"""How the job and its export keep out of each other's way."""

import os
import re
import threading
from pathlib import Path

import pytest

from otelbridge import native
from tests.core.helpers import record
from tests.support import jobs
from tests.support.receiver import Reply, wait_until


def test_near_the_cap_a_job_still_never_waits_for_the_endpoint(configure, http_receiver):
    release = threading.Event()
    http_receiver.behave = lambda *_: release.wait(1000) and Reply()
    bridge = configure(max_disk_bytes=1 << 20, **http_receiver.settings)
    record(20_000)  # This would never return if it waited for the answer.
    stats = bridge.stats()
    assert (stats.delivered, stats.recorded, stats.dropped > 0) == (0, 20_000, True)
    release.set()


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


def test_threads_with_nothing_to_export_sleep_through_a_round(
    configure, monkeypatch, http_receiver
):
    def switches(name):
        (thread,) = (each for each in started if each.name == f"otelbridge-{name}")
        status = Path(f"/proc/self/task/{thread.native_id}/status").read_text()
        return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.MULTILINE)[1])

    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "600000")
    earlier = set(threading.enumerate())
    configure(**http_receiver.settings)
    started = set(threading.enumerate()) - earlier
    for count in range(1, 61):
        record(1)
        assert wait_until(lambda count=count: len(http_receiver.spans) == count)
    assert switches("traces") >= 60
    assert max(map(switches, ["metrics", "health", "chrome"])) < 30  # Starting takes a few.


@pytest.mark.parametrize("delay_ms", ["200", "600000"])
def test_the_last_spans_of_a_flood_come_with_the_next_round_or_flush(
    configure, monkeypatch, http_receiver, delay_ms
):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", delay_ms)
    release = threading.Event()
    http_receiver.behave = lambda *_: release.wait(1000) and Reply()
    bridge = configure(**http_receiver.settings)
    ids = record(3500, "long" * 500)  # The journal then has several segments of full size.
    release.set()
    if delay_ms == "200":
        assert wait_until(lambda: bridge.stats().delivered == 3500)
    else:
        assert bridge.flush(100)
    assert http_receiver.ids() == ids


def removed_files_in_use():
    """Their space on the disk is not free yet."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line for line in lines if line.endswith("(deleted)") and str(Path.cwd()) in line]


@pytest.mark.parametrize("ending", ["shutdown", pytest.param("idleness", marks=pytest.mark.slow)])
def test_delivered_segments_soon_give_their_disk_space_back(configure, http_receiver, ending):
    if not native.accelerator:
        pytest.skip("only the accelerator holds on to them")
    bridge = configure(max_disk_bytes=16 << 20, **http_receiver.settings)
    while not removed_files_in_use():
        record(200, "long" * 500)
        assert bridge.flush(100)
    for _ in range(10):
        record(200, "long" * 500)
        assert bridge.flush(100)
        assert len(removed_files_in_use()) <= 6
    if not (child := os.fork()):
        os._exit(len(removed_files_in_use()))
    assert os.waitpid(child, 0)[1] == 0
    if ending == "shutdown":
        bridge.shutdown()
    assert wait_until(lambda: not removed_files_in_use(), 100 if ending == "idleness" else 1)


def test_a_stalled_preallocation_piles_up_no_threads_and_holds_up_no_forked_child():
    if not native.accelerator:
        pytest.skip("only the accelerator preallocates")
    done = jobs.run(
        """
        from otelbridge.native import accelerator

        os.mkfifo("stalled.draft")  # Opening this waits until there is a reader.
        before = len(os.listdir("/proc/self/task"))
        for _ in range(100):
            accelerator.preallocate(b"stalled", 4096)
        print(len(os.listdir("/proc/self/task")) - before, flush=True)
        if not os.fork():
            accelerator.preallocate(b"child", 4096)
            while not os.path.exists("child"):
                time.sleep(0.01)
            os._exit(0)
        os.wait()
        """
    )
    assert int(done.stdout) <= 2
    assert Path("child").read_bytes() == bytes(4096)
