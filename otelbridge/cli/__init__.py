"""The command line: one module per command, for parsing and printing only."""

from __future__ import annotations

import atexit
import gc
import sys
from contextlib import suppress
from typing import Annotated

import typer

from otelbridge import native
from otelbridge.cli.convert import convert
from otelbridge.cli.demo import demo
from otelbridge.cli.doctor import doctor
from otelbridge.cli.report import report
from otelbridge.cli.run import run
from otelbridge.cli.send import send
from otelbridge.cli.view import view
from otelbridge.model import VERSION

app = typer.Typer(
    help="Get timings from ML jobs and profilers into Jaeger and Perfetto.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Typer's tracebacks can print secret variables.
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"otelbridge {VERSION}, core: {native.core_in_use}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, help="Show the version and the core."),
    ] = False,
) -> None:
    pass


app.command()(demo)
app.command(context_settings={"allow_interspersed_args": False})(run)
app.command()(convert)
app.command()(send)
app.command()(report)
app.command()(view)
app.command()(doctor)


def main() -> None:
    # Collecting the modules' objects at the exit would take a sixth of a short command's time.
    atexit.register(gc.freeze)
    with suppress(MemoryError):
        app(prog_name="otelbridge")
        return
    # The exception is gone by now, and with it all that its frames kept in memory.
    sys.exit("error: out of memory; give it fewer or smaller inputs at a time, or more memory")
