"""`otelbridge run`."""

from __future__ import annotations

import os
import signal
import subprocess
from contextlib import suppress
from typing import Annotated

import typer

from otelbridge.cli.messages import fail
from otelbridge.cli.options import Endpoint, Protocol, TraceDir, checking_settings
from otelbridge.runtime import configure

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")

Command = Annotated[list[str], typer.Argument(metavar="-- COMMAND...", show_default=False)]


def run(
    command: Command,
    endpoint: Endpoint = None,
    protocol: Protocol = None,
    trace_dir: TraceDir = None,
) -> None:
    """Run a command, and deliver for its whole process tree from outside it."""
    with checking_settings():
        bridge = configure(endpoint=endpoint, protocol=protocol, trace_dir=trace_dir)  # type: ignore[arg-type]
    with bridge:
        try:
            job = subprocess.Popen(command, close_fds=False)
        except OSError as error:
            fail(f"cannot run {command[0]}: {error.strerror}")

        def pass_on(number: int, _: object) -> None:
            if signal.Signals(number).name not in _FROM_KEYBOARD or not _in_foreground():
                job.send_signal(number)

        # These outlast the job, so that a second SIGTERM cannot cut delivery short.
        for name in _PASSED_ON:
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), pass_on)
        status = job.wait()
        signal.signal(signal.SIGINT, signal.default_int_handler)
    raise typer.Exit(status if status >= 0 else 128 - status)


def _in_foreground() -> bool:
    """If so, the terminal has sent the job the same signal."""
    with suppress(OSError, AttributeError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
