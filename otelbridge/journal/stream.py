"""Where recorders put their lines: one outlet for spans and one for samples."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

from otelbridge.journal import codec
from otelbridge.journal.codec import StreamName
from otelbridge.model import Attributes
from otelbridge.notices import Notices

if TYPE_CHECKING:
    from otelbridge.journal.writer import JournalWriter

Write = Callable[[bytes], object]
_RETRY_S = 0.1


class Home(Protocol):
    """The run that this process records for."""

    def resource(self) -> Attributes: ...
    def open_journal(self, stream: StreamName) -> JournalWriter: ...
    def segment_opened(self, *, flooding: bool) -> None: ...


def _no_segment(line: bytes) -> None:
    raise ValueError


class Stream:
    """The quick way in is `write(line)`. When that raises ValueError, call `append(line)`."""

    __slots__ = ("__dict__", "live", "write")

    def __init__(self, stream: StreamName) -> None:
        self.stream = stream
        self.carry: Callable[[int], bytes] = lambda limit: (
            b""
        )
        self._home: Home | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._diversions: list[Write] = []
        self._aim(_no_segment)
        self.unjournaled = 0  # dropped with no journal to keep the count
        self._journal: JournalWriter | None = None
        self._lock = threading.RLock()
        self._backlog: list[bytes] | None = None  # a list while a segment is being opened
        self._held: list[bytes] = []
        self._retry_at = 0.0
        self._notices = Notices()

    def _aim(self, write: Write) -> None:
        self._undiverted = write
        self.write = self._diversions[-1] if self._diversions else write
        self.live = self._home is not None or self.write is not _no_segment

    @property
    def is_rotating(self) -> bool:
        return self._backlog is not None

    def append(self, line: bytes) -> bool:
        """Writes `line` or counts it as dropped. False if there is no bridge. Never raises."""
        try:
            self.write(line)
        except ValueError:
            with self._lock:
                if self._backlog is not None:  # a signal handler or a finalizer, on this thread
                    self._backlog.append(line)
                elif self.live:
                    self._make_room(line)
            return self.live
        return True

    def connect(self, home: Home | None, *, hand_over: bool = False) -> None:
        """Closes the journal. Its open spans will count as unfinished, unless handed over."""
        with self._lock:
            if not self._diversions:  # but still live: other threads wait for the lock
                self.write = _no_segment
            if self._journal is not None:
                if hand_over:
                    self._journal.seal()
                self._journal.close()
            self._journal, self._retry_at, self.unjournaled = None, 0.0, 0
            self._notices = Notices()
            held, self._held = self._held, []
            self._home = home
            # In a hand-over, other threads go on recording until the next bridge is up.
            self._aim(self._held.append if hand_over else _no_segment)
            for line in held:
                if self.stream == "samples" or codec.count_ends(line):  # begins are carried
                    self.append(line)

    @contextmanager
    def diverted(self, write: Write) -> Iterator[None]:
        """Sends lines to `write` instead, whichever bridges come and go meanwhile."""
        with self._lock:
            self._diversions.append(write)
            self._aim(self._undiverted)
        try:
            yield
        finally:
            with self._lock:
                self._diversions = [each for each in self._diversions if each is not write]
                self._aim(self._undiverted)

    def renew(self) -> None:
        """Starts a segment now, with the resource and the open spans as they are now."""
        with self._lock:
            if self._home is not None and self._backlog is None:
                self._rotate(self._home, b"")

    def _make_room(self, line: bytes) -> None:
        try:
            self.write(line)  # another thread may have been quicker
        except ValueError:
            if self._home is None:
                self._drop(line)
            else:
                self._rotate(self._home, line)

    def _rotate(self, home: Home, line: bytes) -> None:
        self._backlog = []
        try:
            if self._journal is not None and self._journal.was_removed():
                self._journal.close()
                self._journal = None
            if self._journal is None:
                self._journal = home.open_journal(self.stream)
            # Closed before open spans are listed, so that each one's end follows its begin.
            self._journal.close_segment()
            opening = codec.header_line(self.stream, home.resource()) + self.carry(1 << 30) + line
            self._aim(self._journal.open_segment(opening).write)
            self._retry_at = 0.0
        except Exception as error:
            self._retry_at = time.monotonic() + _RETRY_S
            self._aim(self._drop_until_retry)
            self._drop(line)
            self._notices.warn(
                type(error),
                "%s are being dropped and counted, until there is room again: %s",
                self.stream,
                error,
            )
        finally:
            backlog, self._backlog = self._backlog, None
        for late in backlog:
            self.append(late)
        home.segment_opened(flooding=bool(self._journal and self._journal.is_flooding))

    def _drop_until_retry(self, line: bytes) -> None:
        with self._lock:
            if time.monotonic() >= self._retry_at:
                raise ValueError
            self._drop(line)

    def _drop(self, lines: bytes) -> None:
        count = codec.count_ends(lines) if self.stream == "spans" else lines.count(b"\n")
        if self._journal is None:
            self.unjournaled += count
        else:
            self._journal.count_dropped(count)

    def _after_fork(self) -> None:
        if self._journal is not None:
            self._journal.forget_maps()
        self._start_afresh()
