"""The process-wide state: which bridge is current, and what happens at a fork and at exit."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import util
from pathlib import Path
from typing import Any

from otelbridge.bridge import standby
from otelbridge.bridge.member import Member
from otelbridge.bridge.run import VARIABLE
from otelbridge.core import spans
from otelbridge.core.state import SAMPLES, SPANS, Launch, Sampling, state
from otelbridge.deliver.ledger import CHROME, PATIENCE_S, Stats
from otelbridge.sdk import processor as sdk_spans
from otelbridge.sdk.spans import Guarded

_AFTER_CHILDREN = -1000  # multiprocessing joins its children between priorities 0 and -1


class Bridge:
    """What `configure()` returns. As a context manager it shuts down on leaving."""

    __module__ = "otelbridge"

    def __init__(self, member: Member | None = None) -> None:
        self._member = member
        self._shipment: Any = None  # only in the process that delivers
        self._last_words: list[Callable[[], None]] = []  # run before the journals close
        self._cleanups: list[Callable[[], None]] = []  # and after delivery has stopped
        self._owned: list[Any] = []  # the processors and readers that end with us
        self._in_forked_child: list[Callable[[], None]] = []
        self._unjournaled = 0
        self._verdict: bool | None = None if member else True  # for `flush`, once shut down

    def flush(self, timeout: float | None = 30.0) -> bool:
        """Waits up to `timeout` seconds. True only if everything so far reached its destination."""
        member = self._member
        if self._verdict is not None or member is None:
            return bool(self._verdict)
        if member.deliverer:
            done = member.deliverer.flush(timeout) and self._shipment.lost_nothing()
        else:
            done = member.flush(timeout)
        return done and not SPANS.unjournaled and not SAMPLES.unjournaled

    def stats(self) -> Stats:
        """Span counts for the whole run: recorded == delivered + pending + refused + dropped."""
        counter = self._shipment or self._member
        stats: Stats = counter.stats() if counter else Stats()
        unjournaled = SPANS.unjournaled if self._verdict is None else self._unjournaled
        return Stats(stats.delivered, stats.pending, stats.refused, stats.dropped + unjournaled)

    def shutdown(self) -> None:
        """Delivers while that makes progress, and leaves the rest in the trace directory."""
        self._close()

    def __enter__(self) -> Bridge:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    def _chrome_files(self) -> list[Path]:
        shipment = self._shipment
        files = shipment.sinks[CHROME].ledger.files if shipment else []
        return [shipment.spool.trace_dir / file.name for file in files]

    def _close(self, *, hand_over: bool = False, exiting: bool = False) -> None:
        """With `hand_over`, the next bridge exports the spans that are open now."""
        global current
        with mutex:
            member = self._member
            if self._verdict is not None or member is None:
                return
            for speak in self._last_words:
                with suppress(Exception):
                    speak()
            self._verdict, self._unjournaled, current = False, SPANS.unjournaled, None
            for outlet in (SPANS, SAMPLES):
                # A later exit handler may still record, and then finds a deliverer as orphans do.
                outlet.connect(member if exiting else None, hand_over=hand_over)
            if not hand_over:
                spans.disown_open_spans()
            if not exiting and not hand_over:
                state.sampling = Sampling()
            if member.deliverer:
                self._stop_delivering(member)
            else:
                member.find_deliverer()
                if member.is_orphan():
                    self._verdict = member.flush(PATIENCE_S, renewed_by_progress=True)

    def _stop_delivering(self, member: Member) -> None:
        os.environ.pop(VARIABLE, None)
        assert member.deliverer
        assert member.spool
        try:
            if member.deliverer.close():
                standby.summon(member.run, member.spool)
        finally:
            member.deliverer = None
            for cleanup in self._cleanups:
                cleanup()
            Guarded(self._owned).shutdown()
        self._verdict = self._shipment.lost_nothing() and self._shipment.is_spent()


current: Bridge | None = None
mutex = threading.RLock()
_exit_hook: Any = None


def activate(bridge: Bridge, member: Member, *, is_family: bool) -> None:
    """Sends every recorder's lines to `member` from now on."""
    global current
    current = bridge
    run = member.run
    sdk_spans.own_provider().set_resource(member.resource())
    state.launch = Launch(run.settings.run_id, run.token if is_family else None)
    for outlet in (SPANS, SAMPLES):
        outlet.connect(member)


def arrange_exit(_: object = None) -> None:
    """Through multiprocessing, whose children run its finalizers but not `atexit` handlers."""
    global _exit_hook
    if _exit_hook is None or not _exit_hook.still_active() or _exit_hook._pid != os.getpid():
        _exit_hook = util.Finalize(None, _at_exit, exitpriority=_AFTER_CHILDREN)


def after_our_exit(callback: Callable[[], None]) -> None:
    util.Finalize(None, callback, exitpriority=_AFTER_CHILDREN - 1)


def _at_exit() -> None:
    if current is not None:
        current._close(exiting=True)


def _after_fork() -> None:
    global mutex
    mutex = threading.RLock()
    if current is not None and current._member is not None:
        member = current._member
        member.forked()
        while current._in_forked_child:
            current._in_forked_child.pop()()
        current._shipment, current._last_words, current._cleanups = None, [], []
        state.launch = Launch(member.run.settings.run_id, member.run.token)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
# A new process clears its finalizers after it has imported the main module.
util.register_after_fork(arrange_exit, arrange_exit)
