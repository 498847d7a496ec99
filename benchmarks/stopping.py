"""What the exit watcher costs, and how soon it delivers: `python -m benchmarks.stopping`."""

import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from benchmarks.endpoint import arrived, endpoint
from benchmarks.harness import machine, python, started, table

ROUNDS, SPANS = 7, 1000
JOB = f"""
import otelbridge
otelbridge.configure()
timeline = otelbridge.Timeline(0)
timeline.start("unfinished")
for _ in range({SPANS - 1}):
    timeline.event("work")
print(flush=True)
input()
"""
CONFIGURE = """
import otelbridge, otelbridge.runtime.owner, otelbridge.runtime.setup, time
began = time.perf_counter()
otelbridge.configure()
print(time.perf_counter() - began)
"""


def watcher_kib(trace_dir):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if trace_dir.encode() in path.read_bytes():
                return int(path.with_name("smaps_rollup").read_text().split("Pss:")[1].split()[0])
    raise SystemExit("the job has no watcher")


def stopped(url, number):
    """Seconds from the signal until every span has arrived, and the watcher's memory."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as trace_dir:
        variables = {"OTELBRIDGE_TRACE_DIR": trace_dir, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
        with started("-c", JOB, url=url, **variables) as job:
            job.stdout.readline()
            kib, count, began = watcher_kib(trace_dir), 0, time.monotonic()
            job.send_signal(number)
        while (count := count + arrived(url)["spans"]) < SPANS:
            if time.monotonic() > began + 60:
                raise SystemExit(f"{count} of {SPANS} spans arrived")
            time.sleep(0.01)
        return time.monotonic() - began, kib


def configure_ms(switch):
    return float(python("-c", CONFIGURE, OTELBRIDGE_EXIT_WATCHER=switch)[0]) * 1000


if __name__ == "__main__":
    print(machine(), end="\n\n")
    rows = []
    with endpoint() as url:
        for number in (signal.SIGTERM, signal.SIGKILL):
            seconds, kib = zip(*(stopped(url, number) for _ in range(ROUNDS)), strict=True)
            figures = median(seconds), max(seconds), median(kib) / 1024
            rows.append([number.name, *(f"{figure:.2f}" for figure in figures)])
    table(["End", "Median s until all has arrived", "Longest", "Watcher's MiB (PSS)"], rows)
    added = median(configure_ms("on") - configure_ms("off") for _ in range(ROUNDS))
    print(f"Starting the watcher adds {added:.0f} ms to configure().")
