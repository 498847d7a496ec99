"""How the job's threads and the export threads share the interpreter lock."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_TIME_SLICE_S = 0.0007
_YIELD_S = 0.0002
_LONGEST_ROTATION_S = 0.01
_LONGEST_BACKPRESSURE_S = 0.1
_STILL_WORKING_S = 0.03  # This covers a request to a nearby endpoint.

_T = TypeVar("_T")

rotating: set[str] = set()  # These streams are opening a segment, on a thread of the job's.
_slice_began_at = 0.0


def yield_to_job() -> None:
    """For an export thread, between two pieces of work.

    The job would not get the lock by itself, because each of our short reads restarts its wait.
    While it opens a segment we stand still, or each of its system calls would cost it a wait.
    """
    global _slice_began_at
    if time.monotonic() > _slice_began_at + _TIME_SLICE_S:
        let_job_run()
        _slice_began_at = time.monotonic()


def let_job_run() -> None:
    """For a thread that is not exporting, and so must not make a flooding job stand still."""
    time.sleep(_YIELD_S)
    deadline = time.monotonic() + _LONGEST_ROTATION_S
    while rotating and time.monotonic() < deadline:
        time.sleep(_YIELD_S)


def paced(items: Iterable[_T]) -> Iterator[_T]:
    for number, item in enumerate(items):
        if not number % 16:
            yield_to_job()
        yield item


def apply_backpressure() -> None:
    """For a thread that records quicker than we can export, and would soon lose spans.

    It stands still only for as long as we compute, so it never waits for a slow endpoint.
    """
    deadline = time.monotonic() + _LONGEST_BACKPRESSURE_S
    while time.monotonic() < min(deadline, _slice_began_at + _STILL_WORKING_S):
        time.sleep(_STILL_WORKING_S / 3)
