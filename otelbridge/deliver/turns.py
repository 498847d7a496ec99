"""How the job and the delivering threads share the interpreter lock."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from otelbridge.core.state import SAMPLES, SPANS

_TURN_S = 0.002
_GIVE_WAY_S = 0.0002
_LONGEST_ROTATION_S = 0.01
_LONGEST_LOAN_S = 0.1
_STILL_WORKING_S = 0.03  # covers a request to a nearby endpoint

_T = TypeVar("_T")
_turn_began_at = 0.0


def give_way() -> None:
    """For a delivering thread, between two pieces of work.

    The job would not get a turn by itself, because each of our short reads restarts its wait.
    While it opens a segment we stand still, or each of its system calls would cost it a wait.
    """
    global _turn_began_at
    if time.monotonic() > _turn_began_at + _TURN_S:
        time.sleep(_GIVE_WAY_S)
        deadline = time.monotonic() + _LONGEST_ROTATION_S
        while (SPANS.is_rotating or SAMPLES.is_rotating) and time.monotonic() < deadline:
            time.sleep(_GIVE_WAY_S)
        _turn_began_at = time.monotonic()


def paced(items: Iterable[_T]) -> Iterator[_T]:
    for number, item in enumerate(items):
        if not number % 32:
            give_way()
        yield item


def lend_time() -> None:
    """For a thread that records quicker than we can deliver, and would soon lose spans.

    It stands still for as long as we compute, so a slow endpoint gets no loan.
    """
    deadline = time.monotonic() + _LONGEST_LOAN_S
    while time.monotonic() < min(deadline, _turn_began_at + _STILL_WORKING_S):
        time.sleep(_STILL_WORKING_S / 3)
