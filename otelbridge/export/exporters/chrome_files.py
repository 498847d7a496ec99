"""A rotating series of Chrome traces. In the directory, the oldest make way for the newest."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec import structs

from otelbridge.export.checkpoint import Checkpoint, ChromeFile
from otelbridge.export.exporter import Source, encoding
from otelbridge.formats.chrome.runs import PlainLines
from otelbridge.formats.chrome.stream import ChromeStream, count_spans, cut_back, file_bytes_for
from otelbridge.journal import gil
from otelbridge.model import Sample, Span
from otelbridge.notices import log


class ChromeFiles:
    """The checkpoint lists the files with their sizes, so it commits them along with the cursor."""

    def __init__(self, source: Source, prefix: str, budget: int, saved: Checkpoint) -> None:
        self.file_bytes = file_bytes_for(budget)
        self._source = source
        self._directory = source.spool.trace_dir
        self._budget = budget
        label = re.sub(r"[^\w.]+", "_", source.manifest.label)[:40]
        self._stem = f"{prefix}-{label}-{source.manifest.instance}"
        self._any_run = re.compile(rf"{prefix}-[\w.]*-\d{{8}}-\d{{6}}-[0-9a-f]{{6}}-\d{{4,}}\.json")
        self._stream: ChromeStream | None = None
        self._unmeasured_bytes = budget  # This much was written since the directory was measured.
        self._others_removed = 0
        self.pattern = self._directory / f"{self._stem}-*.json"
        # A mirror may be behind its files. Then, as with damage, they may hold the only copy.
        if saved.damaged or not source.spool.is_local:
            spans = {file.name: file.spans for file in saved.files}
            found = sorted(self._directory.glob(self.pattern.name))
            saved.files = [
                ChromeFile(p.name, p.stat().st_size, spans.get(p.name, 0)) for p in found
            ]
            saved.damaged = False
        self.files = saved.files  # This list is replaced, and never edited.
        if not source.is_new:
            self._undo_uncommitted()

    def roll_back_to(self, committed: list[ChromeFile]) -> None:
        """The next write undoes whatever a checkpoint that could not be saved had listed."""
        self.files = committed

    def write(
        self,
        spans: Sequence[Span],
        count: int,
        samples: Sequence[Sample] = (),
        plain: Sequence[PlainLines] = (),
    ) -> int:
        """Notes `count` spans as held. Returns how many the budget pushed out of older files."""
        if not count and not samples:
            return 0
        files, stream = list(self.files), self._stream
        is_current = stream and files and files[-1].size == stream.size < self.file_bytes
        if not (stream and is_current and stream.is_open() and stream.path.exists()):
            times = [span.start_ns for span in spans] + [sample.time_ns for sample in samples]
            with encoding():
                earliest_ns = min(times + [lines.earliest_ns for lines in plain if lines.count])
                stream = self._start_file(files, earliest_ns)
        self._stream = None  # It is taken up again only if the write succeeds.
        try:
            with encoding():
                stream.append(stream.events(spans, samples, plain, gil.paced))
        except Exception:
            stream.close()
            if not files[-1].size:
                stream.path.unlink(missing_ok=True)
            raise
        self._stream = stream
        self._unmeasured_bytes += stream.size - files[-1].size
        files[-1] = structs.replace(files[-1], size=stream.size, spans=files[-1].spans + count)
        self.files = files
        return self._make_room() if self._unmeasured_bytes > self.file_bytes // 8 else 0

    def clear(self) -> None:
        self._close_file()
        self.files = []
        self._undo_uncommitted()

    def close(self) -> None:
        self._close_file()
        if removed := self._others_removed:
            self._others_removed = 0
            log.warning("otelbridge: %d spans in the files of earlier runs made way", removed)

    def _close_file(self) -> None:
        if stream := self._stream:
            self._stream = None
            stream.close()

    def _start_file(self, files: list[ChromeFile], earliest_ns: int) -> ChromeStream:
        self._close_file()
        self._undo_uncommitted()
        self._directory.mkdir(parents=True, exist_ok=True)
        number = int(files[-1].name[:-5].rpartition("-")[2]) + 1 if files else 1
        files.append(ChromeFile(f"{self._stem}-{number:04d}.json"))
        return ChromeStream(self._directory / files[-1].name, earliest_ns)

    def _make_room(self) -> int:
        """The budget is the directory's, so the files of earlier runs count, and go first."""
        self._unmeasured_bytes, found = 0, []
        ours = {file.name for file in self.files}
        for name in os.listdir(self._directory):
            with suppress(OSError):
                if name in ours or self._any_run.fullmatch(name):
                    status = (self._directory / name).stat()
                    found.append((status.st_mtime_ns, name, status.st_size))
        # One file's worth is kept free, so that the next writes stay within the budget too.
        excess = sum(size for *_, size in found) - (self._budget - self.file_bytes)
        present = {name for _, name, _ in found}
        for _, name, size in sorted(found):
            if excess > 0 and name != self.files[-1].name:
                with suppress(OSError):
                    path = self._directory / name
                    theirs = 0 if name in ours else count_spans(path)
                    path.unlink()
                    excess, self._others_removed = excess - size, self._others_removed + theirs
                    present.remove(name)
                    message = "%s has reached its share of max_disk_bytes, so its oldest files are"
                    message += " being removed, beginning with %s"
                    self._source.notices.warn(self._stem, message, self._directory, name)
        lost = sum(file.spans for file in self.files if file.name not in present)
        self.files = [file for file in self.files if file.name in present]
        return lost

    def _undo_uncommitted(self) -> None:
        """A deliverer that was killed may have written more than its cursor shows."""
        sizes = {file.name: file.size for file in self.files}
        for path in self._directory.glob(self.pattern.name):
            with suppress(OSError):
                if path.name in sizes:
                    if path.stat().st_size != sizes[path.name] or path.name == max(sizes):
                        cut_back(path, sizes[path.name])
                elif path.name > max(sizes, default=""):
                    path.unlink()
