"""The index of a Chrome trace: one event that lets a reader skip a file without reading it.

It is the second event of a file that was written whole, and the last of one that grew.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from msgspec import MsgspecError, Struct, json

from otelbridge.formats.chrome import schema

END_BYTES = 1 << 16  # An index lies within this many bytes of one end of its file.
_PREFIX = b'{"ph":"M","name":"%b",' % schema.INDEX.encode()
_LINE = re.compile(rb"\n(%b.*\})" % re.escape(_PREFIX))
# The search begins at the dot, because few other bytes of an event are dots.
_STEP = re.compile(rb'\.step":(?<="otelbridge\.step":)"?(\d{1,18})')


class Index(Struct):
    """Each range is the lowest value and the highest."""

    steps: tuple[int, int] | None = None
    end_ns: tuple[int, int] | None = None  # No span or sample ends outside this range.
    ranks: set[int] = set()

    def add_steps(self, numbers: Iterable[int]) -> None:
        self.steps = _widened(self.steps, numbers)

    def add_steps_in(self, events: bytes) -> None:
        self.add_steps(map(int, set(_STEP.findall(events))))

    def add_times(self, times_ns: Iterable[int]) -> None:
        self.end_ns = _widened(self.end_ns, times_ns)

    def event(self) -> bytes:
        return b'%b"pid":0,"tid":0,"args":%b}' % (_PREFIX, json.encode(self, order="sorted"))


class _Event(Struct):
    args: Index


def index_in(lines: bytes) -> Index | None:
    try:
        found = _LINE.search(lines)
        return json.decode(found[1], type=_Event).args if found else None
    except MsgspecError:
        return None


def _widened(bounds: tuple[int, int] | None, more: Iterable[int]) -> tuple[int, int] | None:
    values = [*(bounds or ()), *more]
    return (min(values), max(values)) if values else None
