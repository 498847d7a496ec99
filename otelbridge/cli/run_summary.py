"""What `otelbridge run` says on stderr once the job has ended."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from otelbridge.cli.words import printable

if TYPE_CHECKING:
    from otelbridge.runtime.lifecycle import Bridge


def summarize(bridge: Bridge, notes: dict[str, str] | None, *, quiet: bool) -> None:
    if not bridge.stats().recorded:
        print(printable(f"otelbridge: nothing was recorded: {notes}"), file=sys.stderr)
