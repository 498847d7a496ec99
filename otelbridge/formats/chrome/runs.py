"""Lets the accelerator draw plain spans, while the encoder still decides where everything goes.

A run is a row of sibling spans on one track, each with all its descendants simply nested in it.
The encoder lays a run out as if it were one span, and the accelerator then writes its events. A
span that anything outside its run refers to is split off first, and is drawn like any other.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Collection, Sequence
from typing import Any

from otelbridge import native
from otelbridge.model import TRACK, Attributes, Span


class Run(Span):
    """A placeholder for a whole run during layout."""

    later_starts: Sequence[int] = ()  # These times count from the file's origin.
    tid: int = 0


class PlainLines:
    """Journal lines of one process, which the accelerator draws."""

    def __init__(
        self, data: bytes, resource: Attributes, decode: Callable[[bytes, Attributes], list[Span]]
    ) -> None:
        self.resource = resource
        self._decode = decode
        self._lines = native.accelerator.Lines(data)
        self._runs: list[Run] = []
        # `rest` has the lines that are not plain. `parent_ids` are those that the runs may have.
        self.count, self.earliest_ns, self.rest, self.parent_ids = self._lines.summary()

    def split(self, origin_ns: int, exact_ns: int, wanted: Sequence[Collection[int]]) -> list[Span]:
        """The runs, and the spans that are split off because they are wanted or out of range."""
        lines, runs = self._lines.split(origin_ns, exact_ns, tuple(wanted))
        self._runs = []
        for trace_id, parent_id, track, start_ns, end_ns, later_starts in runs:
            run = Run("", int(trace_id, 16), 0, parent_id, start_ns, end_ns, {TRACK: track})
            run.resource, run.later_starts = self.resource, memoryview(later_starts).cast("Q")
            self._runs.append(run)
        return [*self._decode(lines, self.resource), *self._runs]

    def render(self, places: Any, pid: int, scope_id: int) -> bytes:
        """The events of the runs, once each has its `tid`."""
        tids = array("q", [run.tid for run in self._runs]).tobytes()
        return bytes(self._lines.render(places, pid, scope_id, tids))
