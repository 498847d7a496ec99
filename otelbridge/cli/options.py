"""The options that stand for arguments of `configure()`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from otelbridge.cli.messages import fail

Endpoint = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The OTLP base URL, such as http://localhost:4318."),
]
Protocol = Annotated[str | None, typer.Option(metavar="P", help="http/protobuf or grpc.")]
TraceDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where journals and Chrome traces go.")
]


@contextmanager
def checking_settings() -> Iterator[None]:
    """Reports a bad setting as a usage error."""
    try:
        yield
    except ValueError as error:
        fail(error, status=2)
