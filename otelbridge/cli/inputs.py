"""The options and helpers of the commands that take INPUT."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Annotated

import typer

from otelbridge.cli.messages import fail, terminal
from otelbridge.files import FormatError, read_items, storage
from otelbridge.files.inputs import epoch_ns
from otelbridge.formats.reading import MAX_SPANS_PER_TRACE
from otelbridge.model import HOST_NAME, PID, RUN_ID, Attributes, Sample, Span


def _checked_time(text: str | None) -> str | None:
    try:
        if text is not None:
            epoch_ns(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return text


Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...",
        help="Files (gzipped or not), trace directories, fsspec URLs, or - for stdin.",
        show_default=False,
    ),
]
StartTime = Annotated[
    str | None,
    typer.Option(
        "--start-time",
        metavar="TIME",
        callback=_checked_time,
        help="When inputs that have no epoch begin: ISO 8601 or epoch seconds.",
    ),
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Fail at a damaged record instead of skipping it.")
]
Run = Annotated[
    str | None,
    typer.Option("--run", metavar="ID", help="One launch of the job: its id, latest or all."),
]
MaxSpansPerTrace = Annotated[
    int,
    typer.Option(
        "--max-spans-per-trace",
        min=1,
        metavar="N",
        help="Split a profile's traces above this size, and link the parts.",
    ),
]


def load(
    inputs: list[str],
    *,
    start_time: str | None = None,
    strict: bool = False,
    max_spans_per_trace: int = MAX_SPANS_PER_TRACE,
    journals: bool = True,
) -> Iterator[Span | Sample]:
    """Reads `inputs`, with progress on stderr. Bad input prints one line and exits with 1."""
    try:
        with terminal() as observer:
            yield from read_items(
                inputs,
                start_time=start_time,
                strict=strict,
                max_spans_per_trace=max_spans_per_trace,
                observer=observer,
                journals=journals,
            )
    except (FormatError, OSError) as error:
        fail(error)


def of_run(items: Iterable[Span | Sample], run: str | None) -> Iterable[Span | Sample]:
    """Keeps what one launch recorded. With no `run`, everything streams through."""
    if run is None or run == "all":
        return items
    from otelbridge import analysis
    from otelbridge.analysis.launches import UnknownRun

    items = list(items)
    try:
        table = analysis.of_run((item for item in items if isinstance(item, Span)), run)[0]
    except UnknownRun as error:
        fail(error, status=2)
    kept = set(map(_process, table.resources))
    samples = (each for each in items if isinstance(each, Sample))
    return [*table.spans, *(each for each in samples if _process(each.resource) in kept)]


def _process(resource: Attributes) -> str:
    return repr([resource.get(key) for key in (RUN_ID, HOST_NAME, PID)])


def refuse_to_overwrite(inputs: list[str], output: str | os.PathLike[str]) -> None:
    files = filter(os.path.isfile, inputs)
    if os.path.isfile(output) and any(os.path.samefile(each, output) for each in files):
        fail(f"{output} is also an input; choose another name for the output")


def title(inputs: list[str]) -> str:
    """The title of a page about these inputs."""
    first = storage.label(inputs[0])
    name = "standard input" if first == storage.STANDARD_STREAM else PurePath(first).name or first
    name = name.encode(errors="replace").decode()
    return name if len(inputs) == 1 else f"{name} and {len(inputs) - 1:,} more"
