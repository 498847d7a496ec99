"""This process as a writer in a run, whether or not it is also the deliverer."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from otelbridge import launch
from otelbridge.bridge import standby
from otelbridge.bridge.run import Run
from otelbridge.core import process
from otelbridge.deliver import ledger
from otelbridge.deliver.ledger import Ledger, Stats
from otelbridge.journal.codec import StreamName
from otelbridge.journal.locks import open_private
from otelbridge.journal.spool import FLUSH, Spool
from otelbridge.journal.writer import JournalWriter
from otelbridge.model import PID, RUN_ID, Attributes

if TYPE_CHECKING:
    from otelbridge.deliver.deliverer import Deliverer

_SUMMON_PERIOD_S = 5.0
_POLL_S = 0.01


class Member:
    def __init__(
        self, run: Run, resource: Attributes, on_first_journal: Callable[[], None]
    ) -> None:
        self.run = run
        self.base_resource = resource
        self.spool: Spool | None = None
        self.deliverer: Deliverer | None = None
        self._on_first_journal = on_first_journal
        self._summon_at = 0.0

    def resource(self) -> Attributes:
        run_id = self.run.settings.run_id or launch.job_id() or self.run.token
        return {**process.identity(), RUN_ID: run_id, **self.base_resource, PID: os.getpid()}

    def open_journal(self, stream: StreamName) -> JournalWriter:
        self._on_first_journal()
        manifest = self.run.manifest()

        def open_in(spool: Spool) -> JournalWriter:
            spool.create(manifest)  # even our own, in case someone has removed it
            return JournalWriter(spool, manifest, stream)

        if self.deliverer and self.spool:
            return open_in(self.spool)
        journal = self.run.settle_in(open_in)
        self.spool = journal.spool
        return journal

    def segment_opened(self, *, flooding: bool) -> None:
        if self.deliverer:
            self.deliverer.nudge(flooding=flooding)
        else:
            self.find_deliverer()

    def find_deliverer(self) -> None:
        with suppress(OSError):
            spool = self.spool
            if spool and time.monotonic() >= self._summon_at and not spool.has_deliverer():
                self._summon_at = time.monotonic() + _SUMMON_PERIOD_S
                standby.summon(self.run, spool)

    def forked(self) -> None:
        _inherited.append(self.deliverer)
        self.deliverer, self._summon_at = None, 0.0

    def is_orphan(self) -> bool:
        return self.spool is not None and (self.spool.path / standby.MARK).exists()

    def stats(self) -> Stats:
        return ledger.tally_saved(self.spool, self.run.manifest()) if self.spool else Stats()

    def flush(self, timeout_s: float | None, *, renewed_by_progress: bool = False) -> bool:
        """Asks the run's deliverer, which removes the request when it is done."""
        if (spool := self.spool) is None:
            return True
        deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        request = spool.files / (os.urandom(8).hex() + FLUSH)
        primary = ledger.primary_sink(self.run.manifest())
        try:
            os.close(open_private(request))
        except OSError:
            return not spool.files.exists()  # removed, so everything was delivered
        try:
            cursors = Ledger.load(spool, primary).cursors
            while request.exists():
                self.find_deliverer()
                before, cursors = cursors, Ledger.load(spool, primary).cursors
                if renewed_by_progress and timeout_s and cursors != before:
                    deadline = time.monotonic() + timeout_s
                if time.monotonic() >= deadline:
                    return False
                time.sleep(_POLL_S)
        finally:
            request.unlink(missing_ok=True)
        names = primary, ledger.RETIRED, ledger.METRICS
        return ledger.nothing_lost(spool, *(Ledger.load(spool, name) for name in names))


# A forked child must never finalize its copy of the parent's connections.
_inherited: list[object] = []
