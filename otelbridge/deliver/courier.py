"""A thread that drains one kind of sink, so that a dead endpoint holds up no other."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable
from random import SystemRandom

from otelbridge.deliver.sink import Sink, Stopped
from otelbridge.deliver.transport import Later
from otelbridge.notices import log

random_bits = SystemRandom().getrandbits
from otelbridge.core.context import suppress_instrumentation

_FIRST_BACKOFF_S = 0.1
_LONGEST_BACKOFF_S = 5.0
_LONGEST_RETRY_AFTER_S = 3600.0
_SLOW_S = 5.0  # without an answer; then the fallback starts


class Courier:
    """Rounds are numbered by tickets: `done` is the latest whose work has all been delivered."""

    def __init__(
        self,
        name: str,
        sinks: Callable[[], Iterable[Sink]],
        changed: threading.Condition,
        address: str | None = None,
    ) -> None:
        self.name = name
        self.done = 0
        self.held_until = 0.0  # by the server's own wish
        self._sinks = sinks
        self._changed = changed
        self._address = address
        self._ticket = 0
        self._wake = threading.Event()
        self._retry_at = 0.0
        self._failures = 0
        self._reason = ""
        self._stopped = self._given_up = False
        threading.Thread(target=self._run, name=f"otelbridge-{name}", daemon=True).start()

    def wake(self, ticket: int) -> None:
        if ticket > self._ticket:  # someone is waiting, so our own backoff can be cut short
            self._ticket, self._retry_at = ticket, self.held_until
        self._wake.set()

    def stop(self, ticket: int) -> None:
        """Gives up on whatever round `ticket` has not delivered."""
        if not self._stopped:
            self._stopped, self._given_up = True, self.done < ticket
        for sink in self._sinks():
            sink.stop()
        self._wake.set()

    @property
    def progressed_at(self) -> float:
        return max((sink.progressed_at for sink in self._sinks()), default=0.0)

    def trouble(self) -> str | None:
        """Why the destination is not taking what it should. One failure may be a stale socket."""
        now = time.monotonic()
        if self._stopped and not self._given_up:
            return None
        if self._failures > (0 if self._given_up else 1) or now < self.held_until:
            return f"{self._address} is not taking {self.name} ({self._reason})"
        waited = max((now - (sink.waiting_since or now) for sink in self._sinks()), default=0.0)
        return f"{self._address} is not answering" if self._given_up or waited > _SLOW_S else None

    def _run(self) -> None:
        suppress_instrumentation()
        while True:
            retrying = self._failures > 0
            self._wake.wait(max(0.0, self._retry_at - time.monotonic()) if retrying else None)
            self._wake.clear()
            if self._stopped:
                return
            if time.monotonic() >= self._retry_at:
                self._round()

    def _round(self) -> None:
        ticket = self._ticket
        try:
            for sink in self._sinks():
                self._drain(sink, flushing=ticket > self.done)
        except Later as later:
            self._back_off(later)
        except Exception as error:
            if not self._stopped:
                log.debug("otelbridge: delivery failed", exc_info=True)
                self._back_off(Later(f"unexpected {type(error).__name__}"))
        else:
            self._failures = 0
            if not self._stopped:
                self.done = ticket
        with self._changed:
            self._changed.notify_all()

    def _drain(self, sink: Sink, *, flushing: bool) -> None:
        before = sink.progressed_at
        try:
            sink.drain(flushing=flushing)
        except Stopped:
            pass
        except Exception:
            if sink.progressed_at > before:  # a new fault, after a stretch of success
                self._failures = 0
            raise

    def _back_off(self, later: Later) -> None:
        self._failures += 1
        self._reason = str(later)
        now = time.monotonic()
        longest = _LONGEST_BACKOFF_S / (10 if self.done < self._ticket else 1)
        delay = min(math.ldexp(_FIRST_BACKOFF_S, min(self._failures - 1, 10)), longest)
        if later.after_s:
            self.held_until = now + min(later.after_s, _LONGEST_RETRY_AFTER_S)
        jitter = 0.75 + random_bits(8) / 512  # so that ranks do not all return at once
        self._retry_at = max(self.held_until, now + delay * jitter)
        if self._address is None and self._failures == 2:
            log.warning("otelbridge: %s; the journal keeps the spans meanwhile", later)
