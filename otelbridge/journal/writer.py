"""One process's journal: a series of preallocated, memory-mapped segments."""

from __future__ import annotations

import errno
import mmap
import os
import time
from contextlib import suppress
from pathlib import Path

from otelbridge import native
from otelbridge.journal import locks
from otelbridge.journal.codec import StreamName
from otelbridge.journal.spool import STATUS, WRITER, Listing, Manifest, Spool

_SMALLEST = 4 << 10
_FIRST = 64 << 10  # most workers never need a second
_LARGEST = 4 << 20
_FIRST_OF_THE_LARGEST = (_LARGEST // _FIRST).bit_length()  # sizes double
_FLOOD_S = 5  # to fill a segment
_RECOUNT_S = 5  # a change can hide within one tick of a modification time


class AtCap(OSError):
    pass


class JournalWriter:
    """Not thread-safe, except for `segment.write`, which the interpreter lock makes atomic."""

    def __init__(self, spool: Spool, manifest: Manifest, stream: StreamName) -> None:
        self.spool = spool
        self.segment: mmap.mmap | None = None
        self.is_flooding = False  # it has filled most of the cap, and goes on quickly
        self._crowded = False
        self._opened_at = 0.0
        self._name = f"{os.urandom(8).hex()}-{stream}"
        self._blank = spool.blank_path(self._name)
        self._budget = manifest.journal_bytes
        self._largest = max(_SMALLEST, min(_LARGEST, self._budget // 32))
        self._allowance = 0  # bytes that we may take before looking at the directory again
        self._full_at: tuple[int, float] | None = None
        self._number = self._dropped = self._sealed = 0
        path = spool.files / (self._name + WRITER)
        lock = locks.Lock.acquire(path)
        if lock is None:
            raise OSError(errno.ENOLCK, "cannot lock a journal")
        self._lock = lock
        try:
            os.write(lock.descriptor, STATUS.pack(0, 0))
            self._status = mmap.mmap(lock.descriptor, STATUS.size)
        except (OSError, ValueError):
            lock.release()
            path.unlink()
            raise

    def was_removed(self) -> bool:
        return not self._lock.path.exists()

    def close_segment(self) -> None:
        """From here on, any thread that writes to the old segment gets a ValueError."""
        if self.segment is not None:
            self.segment.close()
            self.segment = None

    def open_segment(self, opening: bytes) -> mmap.mmap:
        """Starts the next segment, which appears with `opening` already in it."""
        self.is_flooding = False
        try:
            size = self._next_size(len(opening))
            path = self.spool.segment_path(self._name, self._number + 1)
            has_blank = size == _LARGEST and self._blank.exists()
            create_segment(path, opening, size, self._blank if has_blank else None)
            self._number += 1
            with open(path, "r+b", buffering=0) as file:
                segment = mmap.mmap(file.fileno(), size)
        except OSError:
            self.seal()
            raise
        segment.seek(len(opening))
        if native.accelerator:
            segment = native.accelerator.Segment(segment, len(opening))
        self.segment = segment
        filled_from, self._opened_at = self._opened_at, time.monotonic()
        self.is_flooding = self._crowded and self._opened_at - filled_from < _FLOOD_S
        return segment

    def seal(self) -> None:
        self.close_segment()
        self._sealed = self._number
        self._status[:] = STATUS.pack(self._dropped, self._sealed)

    def count_dropped(self, count: int) -> None:
        self._dropped += count
        self._status[:] = STATUS.pack(self._dropped, self._sealed)

    def close(self) -> None:
        self.forget_maps()
        with suppress(OSError):
            os.utime(self._lock.path)  # where the spans that are still open will end
        self._lock.release()

    def forget_maps(self) -> None:
        """All that a forked child must do: the status map holds the parent's lock open."""
        self.close_segment()
        self._status.close()

    def _next_size(self, needed: int) -> int:
        # Twice the opening, so that carrying many open spans stays linear overall.
        size = max(min(_FIRST << min(self._number, 8), self._largest), 2 * needed)
        if size > self._allowance:
            # Measuring takes a system call for each file, and each lets other threads in.
            look = self.spool.files.stat().st_mtime_ns, time.monotonic() // _RECOUNT_S
            used, writers = (self._budget, 1) if look == self._full_at else self.spool.usage()
            free = self._budget - used
            self._crowded = free < self._budget // 4
            share = free // max(writers, 1)  # others may be looking at the same moment
            size = min(size, max(share, needed + _SMALLEST))
            if size > free:
                self._full_at = look if free < _FIRST else None  # else the line is just large
                raise AtCap(f"the cap of {self._budget:,} bytes for journals is reached")
            self._allowance = share // 4
        self._allowance -= size
        return size


def create_segment(path: Path, opening: bytes, size: int, blank: Path | None = None) -> None:
    """Reserves every block now, so that a full disk is an error here and not SIGBUS later."""
    draft = blank or path.with_suffix(".draft")
    try:
        with open(draft, "r+b" if blank else "wb", opener=locks.open_private) as file:
            file.write(opening)
            if not _reserve(file.fileno(), size):
                file.write(bytes(size - len(opening)))
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def supply_blanks(journals: list[Listing], budget: int) -> None:
    """Leaves a file of zeros for each busy writer's next segment, if there is plenty of room.

    Clearing fresh pages is most of what a segment costs, and this spares the job that work.
    """
    if sum(len(journal.segments) + 1 for journal in journals) * _LARGEST > budget // 2:
        return
    for journal in journals:
        is_busy = not journal.final and max(journal.segments, default=0) >= _FIRST_OF_THE_LARGEST
        with suppress(OSError):
            if is_busy and not (blank := journal.spool.blank_path(journal.name)).exists():
                journal.spool.save(blank, bytes(_LARGEST))


def _reserve(descriptor: int, size: int) -> bool:
    try:
        os.posix_fallocate(descriptor, 0, size)
    except (AttributeError, OSError):  # not on this system; a full disk will fail again
        return False
    return True
