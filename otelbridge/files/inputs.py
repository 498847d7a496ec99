"""Reads any number of inputs as one stream of spans and samples."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

from otelbridge.cards import supply_roots
from otelbridge.files import storage
from otelbridge.files.once import each_once
from otelbridge.files.recognise import decode
from otelbridge.formats.reading import (
    MAX_SPANS_PER_TRACE,
    TIME_LIMIT_NS,
    Clock,
    FormatError,
    Observer,
    Options,
    Reading,
)
from otelbridge.journal.contents import read_journals
from otelbridge.model import Sample, Span

if TYPE_CHECKING:
    from otelbridge.formats.schedule import Schedules

Location = str | os.PathLike[str]
StartTime = datetime | float | str

_TRACE_FILE = re.compile(
    r"([^.].*\.(json|jsonl|ndjson|trace|pb|binpb|journal)|g.+-group.+\.txt)(\.gz)?", re.IGNORECASE
)
_EXPECTED = re.compile(r"\..*|journal|standby\.log|log-meta\.txt")  # These need no note.
_NAMES_SHOWN = 3
_SECONDS = re.compile(r"(?!(19|20)\d{6}$)\d{1,12}(\.\d*)?")  # 20250601 is a date.
_EPOCH = datetime.fromtimestamp(0, timezone.utc)


def read(
    *paths: Location,
    start_time: StartTime | None = None,
    strict: bool = False,
    max_spans_per_trace: int = MAX_SPANS_PER_TRACE,
) -> Iterator[Span]:
    """Yields the spans of files, trace directories and fsspec URLs, in any format that we know.

    A damaged record is skipped and logged, or with `strict` raises `FormatError`, a ValueError.
    `start_time`, a datetime or epoch seconds, is when inputs that have no epoch begin.
    """
    items = read_items(
        paths, start_time=start_time, strict=strict, max_spans_per_trace=max_spans_per_trace
    )
    return (item for item in items if isinstance(item, Span))


def read_items(
    paths: Sequence[Location],
    *,
    start_time: StartTime | None = None,
    strict: bool = False,
    max_spans_per_trace: int = MAX_SPANS_PER_TRACE,
    observer: Observer | None = None,
    journals: bool = True,
) -> Iterator[Span | Sample]:
    """Yields the same spans as `read`, and then the metric samples."""
    if max_spans_per_trace < 1:
        raise ValueError("max_spans_per_trace must be at least 1")
    clock = Clock(None if start_time is None else epoch_ns(start_time))
    options = Options(strict, max_spans_per_trace, clock, observer or Observer())
    return _Inputs(options, journals).read([os.fspath(path) for path in paths])


def epoch_ns(time: StartTime) -> int:
    """Converts a datetime, ISO 8601 text or epoch seconds. A time with no zone is local."""
    try:
        if _SECONDS.fullmatch(text := str(time).strip()):
            result = int(Decimal(text) * 10**9)
        else:
            moment = datetime.fromisoformat(re.sub("[Zz]$", "+00:00", text)).astimezone()
            result = (moment - _EPOCH) // timedelta(microseconds=1) * 1000
    except (ValueError, OverflowError):
        result = -1
    if not 0 <= result < TIME_LIMIT_NS:
        raise ValueError(
            f"{time!r} is not a time from 1970 to 2115, such as 2025-06-01T12:00:00Z"
            " or epoch seconds"
        )
    return result


class _Inputs:
    def __init__(self, options: Options, journals: bool) -> None:
        self._journals = journals
        self._options = options
        self._samples: list[Sample] = []
        self._schedules = cache(_new_schedules)

    def read(self, locations: list[str]) -> Iterator[Span | Sample]:
        sources = [source for each in dict.fromkeys(locations) for source in self._sources(each)]
        items = sources[0] if len(sources) == 1 else each_once(sources)
        yield from supply_roots(self._spans(items))
        yield from self._samples
        clock = self._options.clock
        if clock.start_ns is not None and not clock.used:
            self._options.observer.warn("the start time was not used: every input has an epoch")

    def _spans(self, items: Iterable[Span | Sample]) -> Iterator[Span]:
        for item in items:
            if isinstance(item, Span):
                yield item
            else:
                self._samples.append(item)
        if self._schedules.cache_info().currsize:
            yield from self._schedules().spans()

    def _sources(self, location: str) -> list[Iterator[Span | Sample]]:
        """Lazy readers for one input. An input that does not exist raises at once."""
        if location == storage.STANDARD_STREAM:
            return [self._file(location)]
        if storage.is_url(location):
            with storage.filesystem(location) as (system, path):
                # An HTTP filesystem takes any page for a directory, and would follow its links.
                if "http" in system.protocol or not system.isdir(path):
                    return [self._file(location)]
                names = [name.rpartition("/")[2] for name in system.ls(path, detail=False)]
            names = self._trace_files(location, names)
            return [self._entry(f"{location.rstrip('/')}/{name}") for name in names]
        os.stat(location)
        if not os.path.isdir(location):
            return [self._file(location)]
        # Journals are read first, so a span that moves to a file meanwhile is not missed.
        journaled = iter(list(read_journals(Path(location))) if self._journals else ())
        names = self._trace_files(location, os.listdir(location))
        paths = [os.path.join(location, name) for name in names]
        return [*(self._entry(path) for path in paths if os.path.isfile(path)), journaled]

    def _trace_files(self, directory: str, names: list[str]) -> list[str]:
        chosen = sorted(filter(_TRACE_FILE.fullmatch, names))
        if others := sorted(set(filterfalse(_EXPECTED.fullmatch, names)).difference(chosen)):
            shown = ", ".join(others[:_NAMES_SHOWN]) + ", ..." * (len(others) > _NAMES_SHOWN)
            self._options.observer.note(
                f"{storage.label(directory)}: other files and subdirectories are read only if"
                f" you name them: {shown} ({len(others):,} in all)"
            )
        return chosen

    def _entry(self, location: str) -> Iterator[Span | Sample]:
        """Reads a file found in a directory, and skips it with a warning if it is not a trace."""
        try:
            yield from self._file(location)
        except FormatError as error:
            if self._options.strict:
                raise
            self._options.observer.warn(f"skipped {error}")

    def _file(self, location: str) -> Iterator[Span | Sample]:
        name = "stdin" if location == storage.STANDARD_STREAM else storage.label(location)
        reading = Reading(name, self._options)
        reading.progress(0)
        decoded = decode(storage.fetch(location, reading), reading, self._schedules)
        items = iter(decoded or ())
        first = next(items, None)
        if first is not None:
            yield first
            yield from items
        elif reading.damage and decoded is not None:
            raise reading.error(f"nothing in it can be read, starting at {reading.damage[0]}")
        reading.finish()


def _new_schedules() -> Schedules:
    from otelbridge.formats.schedule import Schedules

    return Schedules()
