"""A deliverer in a process of its own, for writers that have lost theirs or never had one.

It is not a thread of the writer's, because gRPC is unsafe after a fork and the writer may be
killed next. It ends when the last writer has.
"""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import time
from pathlib import Path

from msgspec import json

from otelbridge.interrupts import reraise_if_from_signal
from otelbridge.journal.locks import open_private
from otelbridge.journal.spool import SUCCESSOR, Spool
from otelbridge.notices import log, warn_once
from otelbridge.runtime.run import VARIABLE, Run

_HANDOVER = "OTELBRIDGE_STANDBY"
_LINGER_S = 0.5
# The second fork leaves no child for the writer to reap, or for Ray to kill along with it.
_PROGRAM = f"""
import os, sys  # otelbridge standby deliverer
if hasattr(os, "fork") and os.fork():
    os._exit(0)
sys.path[:] = os.environ["{_HANDOVER}_PATH"].split(os.pathsep)
from otelbridge.runtime.standby import serve
serve()
"""


def start(run: Run, spool: Spool) -> None:
    settings = run.settings
    if run.redact or (settings.chrome == "off" and not settings.traces and not settings.metrics):
        warn_once(
            "no standby",
            "the process that called configure() is gone, and only it had the `redact` or the"
            " processors for this run; the spans wait in %s",
            spool.trace_dir,
        )
        return
    environment = {name: value for name, value in os.environ.items() if name != VARIABLE}
    environment[_HANDOVER] = os.fsdecode(json.encode([run, str(spool.path), str(spool.trace_dir)]))
    environment[f"{_HANDOVER}_PATH"] = os.pathsep.join(map(os.path.abspath, map(str, sys.path)))
    try:
        os.close(open_private(spool.path / SUCCESSOR))
        launcher = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # Whoever reads the job's pipes must not wait for us.
            start_new_session=True,
        )
        if hasattr(os, "fork"):
            launcher.wait(10)
    except (OSError, RuntimeError, subprocess.SubprocessError) as error:
        reraise_if_from_signal(error)
        warn_once("standby", "cannot start a deliverer (%s); spans wait in %s", error, spool.path)


def serve() -> None:
    run, *paths = json.decode(os.fsencode(os.environ[_HANDOVER]), type=tuple[Run, str, str])
    spool = Spool(*map(Path, paths))
    log.addHandler(logging.FileHandler(spool.trace_dir / "standby.log", delay=True))
    os.umask(0o077)
    while spool.path.exists() and (lock := spool.acquire()):
        # These are slow to load, so only the process that got the lock does it.
        from otelbridge.export.options import Options
        from otelbridge.export.service import ExportService

        spool.create(run.manifest())
        service = ExportService(Options(run.settings))
        service.add(spool, spool.manifest() or run.manifest(), lock, is_own=True)
        service.start()
        while spool.has_live_writers():
            time.sleep(_LINGER_S)
        if not service.close(patience_s=10):
            return
        time.sleep(_LINGER_S)
