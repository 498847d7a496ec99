"""The `otelbridge view` command."""

from __future__ import annotations

import os
import socket
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, BinaryIO
from urllib.parse import urlsplit

import typer

from otelbridge.cli.inputs import Inputs, Run, Strict, load, of_run, title
from otelbridge.cli.messages import fail
from otelbridge.files import write_items
from otelbridge.formats.reading import Observer

PERFETTO = "https://ui.perfetto.dev"

_WITHOUT_BROWSER = """\
No browser was opened. Open the address above in one.
If this is a remote machine, first run this on your own:
    ssh -N -L {port}:127.0.0.1:{port} {host}
Or copy a file across, made with `otelbridge convert INPUT... -o trace.json`."""


def _web_address(ui: str) -> str:
    with suppress(ValueError):
        if (parts := urlsplit(ui)).scheme in ("http", "https") and parts.hostname:
            return ui
    raise typer.BadParameter("give an address that starts with http:// or https://")


def view(
    inputs: Inputs,
    ui: Annotated[
        str, typer.Option(metavar="URL", callback=_web_address, help="A self-hosted Perfetto UI.")
    ] = PERFETTO,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The loopback port; 0 takes a free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open a browser, if there is one.")] = True,
    strict: Strict = False,
    run: Run = None,
) -> None:
    """Open the inputs in Perfetto, as one trace. The trace is not uploaded."""
    from otelbridge.cli.render.viewer import Viewer

    try:
        trace = _merged(inputs, strict, run)
        viewer = Viewer(trace, title(inputs), ui, port)
    except OSError as error:
        place = f" on port {port}" if port else ""
        fail(f"cannot serve the trace{place}: {error.strerror}")

    def advise() -> None:
        advice = _WITHOUT_BROWSER.format(port=viewer.server_port, host=socket.gethostname())
        typer.echo(advice, err=True)

    def open_browser() -> None:
        if not webbrowser.open(viewer.url):
            advise()

    with trace, viewer, suppress(KeyboardInterrupt):
        typer.echo("Serving the trace until Ctrl-C, at", err=True)
        typer.echo(viewer.url)
        if browser and _has_display():
            threading.Thread(target=open_browser, daemon=True).start()  # Browsers can block.
        else:
            advise()
        viewer.serve_forever()


def _merged(inputs: list[str], strict: bool, run: str | None) -> BinaryIO:
    """A Chrome trace that is open and already deleted, so that a kill leaves nothing behind."""
    with TemporaryDirectory(prefix="otelbridge-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "trace.json")
        write_items(of_run(load(inputs, strict=strict), run), path, "chrome", Observer())
        return path.open("rb")


def _has_display() -> bool:
    """Without a display, `webbrowser` would start a text browser, which cannot run Perfetto."""
    if any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        return True
    return sys.platform in ("darwin", "win32") and "SSH_CONNECTION" not in os.environ
