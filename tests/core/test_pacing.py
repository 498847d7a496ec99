"""How the job and its export keep out of each other's way."""

import threading

from tests.core.helpers import record
from tests.support import jobs
from tests.support.receiver import Reply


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
