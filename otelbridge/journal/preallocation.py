"""Files of zeros, made ahead of time, that become the next segments of a deliverer's own journals.

In a segment that is only reserved, the recording thread must get each page from the kernel. That
adds a sixth to the cost of a span, and can pause the job for milliseconds. The pages of these files
are in memory already.
"""

from __future__ import annotations

import os
import queue
import threading
import time
from pathlib import Path

from otelbridge import native
from otelbridge.interrupts import suppress

_LONGEST_DELAY_S = 0.03


class Preallocator:
    def __init__(self) -> None:
        self._orders: queue.SimpleQueue[tuple[Path, int, float] | None] = queue.SimpleQueue()
        self._making = threading.Lock()
        self._made: set[Path] = set()
        self._is_stopped = False

    def order(self, path: Path, size: int, needed_in_s: float) -> None:
        """The file appears whole, or not at all."""
        # The full segment is being exported now, and doing both at once could take the job's CPU.
        self._orders.put((path, size, time.monotonic() + min(needed_in_s / 4, _LONGEST_DELAY_S)))

    def run(self) -> None:
        """This needs a thread of its own, as it must be done before the segment is full."""
        while order := self._orders.get():
            path, size, begin_at = order
            time.sleep(max(0.0, begin_at - time.monotonic()))
            with self._making:
                if not self._is_stopped:
                    self._made.add(path)
                    name = os.fsencode(path)
                    native.accelerator.preallocate(name + b".draft", name, size)

    def stop(self) -> None:
        """Removes the files that were not used."""
        with self._making:
            self._is_stopped = True
        self._orders.put(None)
        for path in self._made:
            with suppress(OSError):
                path.unlink()
