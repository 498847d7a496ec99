"""`Timeline.step`: every rank derives the same trace id, so they need not talk."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from itertools import count
from types import TracebackType
from typing import Any

from msgspec import Struct

from otelbridge import launch
from otelbridge.core import spans, traces
from otelbridge.core.active_span import ActiveSpan
from otelbridge.core.clock import ticks
from otelbridge.core.context import current_context
from otelbridge.core.state import SAMPLES, SPANS, Launch, state
from otelbridge.core.traces import Parent
from otelbridge.model import ENCLOSING, LINK_KIND, RANK, STEP, Link


class Step(Struct, gc=False):
    """When a step ran, for work that is reported later or from another thread."""

    span: Parent
    started: int  # This and `stopped` are in ticks.
    timeline: Any  # This is a weak reference.
    tid: int | str
    offset: float
    thread: int
    stopped: int | None = None


recent: deque[Step] = deque(maxlen=4096)  # a profile covers far fewer
_running: dict[int, Step] = {}
_series = count()
listeners: list[Callable[[StepSpan], None]] = []  # Each is called just before a step begins.


def running() -> Step | None:
    """This thread's innermost open step, or else any thread's."""
    thread, latest_first = threading.get_native_id(), list(_running.values())[::-1]
    own = (step for step in latest_first if step.thread == thread)
    return next(own, latest_first[0] if latest_first else None)


class StepCounter:
    """Tells one timeline's steps apart from its earlier ones, and from other timelines'."""

    def __init__(self, series: str | None = None) -> None:
        from hashlib import blake2b  # which loads OpenSSL, so only for those who use steps

        self._hash = blake2b
        self._series = series or next(_series)
        self._lap = 0
        self._last: Any = None

    def ids(self, attempt: str, step: Any) -> tuple[int, int]:
        """Those of the step's trace and of its root."""
        self._before = self._lap, self._last
        try:
            self._lap += self._last is not None and step <= self._last
        except TypeError:
            self._lap += 1
        self._last = step
        name = f"{attempt}/{self._series}/{self._lap}/{step}"
        digest = self._hash(name.encode(errors="replace"), digest_size=24).digest()
        return int.from_bytes(digest[:16], "big"), int.from_bytes(digest[16:], "big") >> 1 | 1

    def take_back(self) -> None:
        """Another rank may not have begun the last step, and must derive the same ids as we do."""
        self._lap, self._last = self._before


class StepSpan(ActiveSpan):
    """This rank's part of a step. Rank 0 also holds the root around it."""

    _root: ActiveSpan | None = None
    _step: Step
    _owner: Any

    def __enter__(self) -> ActiveSpan:
        if self.span_id is not None:
            return self._enter_copy()
        for listener in listeners:
            listener(self)
        self.span_id = 0
        timeline, context = self._owner, current_context()
        if timeline._steps is None:
            timeline._steps = StepCounter()
        attempt, rank = _attempt_and_rank()
        trace_id, root_id = timeline._steps.ids(attempt, self._attributes[STEP])
        trace = traces.decide(trace_id, "step")

        around = timeline._parent(context, "step")
        links: tuple[Link, ...] = ()
        if around.span_id is not None:
            links = (Link(around.trace.id, around.span_id, {LINK_KIND: ENCLOSING}),)
        if rank == 0:
            attributes = {key: value for key, value in self._attributes.items() if key != RANK}
            self._root = ActiveSpan(timeline, "step", attributes)
            self._root._begin(Parent(trace, None), root_id, *links)
            links = ()
        self._attributes = {**self._attributes, RANK: rank}
        self._begin(Parent(trace, root_id), None, *links)
        self._make_current(context)
        self._step = _running[self.span_id] = Step(
            Parent(trace, self.span_id),
            self.started,
            weakref.ref(timeline),
            timeline._tid,
            timeline.offset,
            threading.get_native_id(),
        )
        recent.append(self._step)
        return self

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> None:
        if copy := self._take_copy():
            copy.__exit__(exc_type, exc_val, exc_tb)
            return
        self._step.stopped = ticks()
        _running.pop(self.span_id, None)
        super().__exit__(exc_type, exc_val, exc_tb)
        if self._root is not None:
            self._root.__exit__(exc_type, exc_val, exc_tb)

    def _take_back(self, *children: ActiveSpan) -> None:
        """This turned out to be no step. It stays as a plain span if other spans refer to it."""
        _running.pop(self.span_id, None)
        if recent and recent[-1] is self._step:
            recent.pop()
        self._owner._steps.take_back()
        unwanted = [*children, *([self._root] if self._root else [])]
        if next(state.span_ids) - self.span_id > len(children) + 1:
            edited = self._edit()
            edited.name, edited.parent_id, edited.attributes = "outside steps", None, {}
            self._end(ticks())
        spans.discard(*unwanted, self)


def _attempt_and_rank() -> tuple[str, int]:
    run_id, family, rank, attempt = state.launch
    if rank is None and (attempt is None or launch.may_have_a_rank_by_now()):
        if (rank := launch.rank()) is not None:
            attempt = None
            SPANS.renew()  # The resource of a new segment includes the rank.
            SAMPLES.renew()
        attempt = attempt or launch.attempt(run_id, family, os.urandom(16).hex())
        state.launch = Launch(run_id, family, rank, attempt)
    return str(attempt), rank or 0


def forget() -> None:
    """A forked child is in none of its parent's steps."""
    _running.clear()
    recent.clear()
