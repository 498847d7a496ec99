"""The directory that holds one deliverer's journals and its notes on them."""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import MsgspecError, Struct, json

from otelbridge.journal import locks
from otelbridge.journal.codec import VERSION, StreamName, UnknownVersion

SPOOLS = "journal"
SEGMENT = ".journal"
WRITER = ".writer"
FLUSH = ".flush"

STATUS = struct.Struct("<QQ")


class Manifest(Struct, frozen=True):
    """What a later deliverer must know. Addresses are stored without their credentials."""

    version: int = VERSION
    machine: str = ""
    instance: str = ""
    label: str = "job"
    traces_to: str | None = None
    metrics_to: str | None = None
    traces_protocol: str = "http/protobuf"
    metrics_protocol: str = "http/protobuf"
    chrome: str = "fallback"
    max_disk_bytes: int = 1 << 30
    redacted: bool = False

    @property
    def journal_bytes(self) -> int:
        """The journals' share of the cap. Chrome files have the rest."""
        return self.max_disk_bytes if self.chrome == "off" else self.max_disk_bytes // 2


class Status(NamedTuple):
    """What a writer keeps in its lock file, where there is room even on a full disk."""

    dropped: int
    sealed: int  # a segment that will get no successor soon, and whose open spans are void


class Listing(NamedTuple):
    """One journal as it stood when the directory was listed."""

    spool: Spool
    name: str
    segments: list[int]
    final: bool = False  # its writer is gone, and its open spans have been ended

    @property
    def stream(self) -> StreamName:
        return "spans" if self.name.endswith("spans") else "samples"

    @property
    def lock_path(self) -> Path:
        return self.spool.files / (self.name + WRITER)

    def status(self) -> Status | None:
        """None until the writer has taken its lock."""
        try:
            return Status(*STATUS.unpack(self.lock_path.read_bytes()))
        except (OSError, struct.error):
            return Status(0, 0) if self.segments else None


class Spool:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.trace_dir = path.parent.parent
        self.files = path / "files"  # apart, so that its modification time means news
        self.lock_path = path / "deliverer"

    @staticmethod
    def all_in(trace_dir: Path) -> list[Spool]:
        with suppress(OSError):
            return [Spool(path) for path in sorted((trace_dir / SPOOLS).iterdir()) if path.is_dir()]
        return []

    def create(self, manifest: Manifest) -> None:
        """Makes whatever is missing."""
        self._make_directories()
        if not (self.path / "manifest").exists():
            self.save("manifest", json.encode(manifest))

    def claim(self, manifest: Manifest) -> locks.Lock:
        """Creates it as its deliverer. The lock comes first, or another run might adopt it."""
        self._make_directories()
        if (lock := locks.Lock.acquire(self.lock_path)) is None:
            raise OSError("cannot lock the journal")
        try:
            self.create(manifest)
        except OSError:
            lock.release()
            raise
        return lock

    def _make_directories(self) -> None:
        # Others may share the trace directory, so only our own part of it is closed to them.
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for directory in (self.path, self.files):
            directory.mkdir(mode=0o700, exist_ok=True)

    def manifest(self) -> Manifest | None:
        """None if it is missing or damaged."""
        try:
            manifest = json.decode((self.path / "manifest").read_bytes(), type=Manifest)
        except (OSError, MsgspecError, ValueError):
            return None
        if manifest.version > VERSION:
            raise UnknownVersion(f"{self.path} needs a newer otelbridge")
        return manifest

    def save(self, name: str | Path, content: bytes) -> None:
        draft = self.path / f"{os.urandom(8).hex()}.draft"
        try:
            with open(draft, "wb", opener=locks.open_private) as file:
                file.write(content)
            draft.replace(self.path / name)
        except OSError:
            draft.unlink(missing_ok=True)
            raise

    def segment_path(self, journal: str, number: int) -> Path:
        return self.files / f"{journal}.{number:06d}{SEGMENT}"

    def blank_path(self, journal: str) -> Path:
        return self.files / f"{journal}.blank"

    def journals(self) -> list[Listing]:
        segments: dict[str, list[int]] = {}
        for file in self._file_names():
            name, _, rest = file.partition(".")
            if file.endswith(WRITER):
                segments.setdefault(name, [])
            elif (number := rest.removesuffix(SEGMENT)).isdecimal():
                segments.setdefault(name, []).append(int(number))
        return [Listing(self, name, sorted(numbers)) for name, numbers in sorted(segments.items())]

    def flush_requests(self) -> list[Path]:
        return [self.files / name for name in self._file_names() if name.endswith(FLUSH)]

    def usage(self) -> tuple[int, int]:
        """Bytes taken, and the number of journals."""
        size = writers = 0
        with os.scandir(self.files) as entries:
            for entry in entries:
                writers += entry.name.endswith(WRITER)
                with suppress(FileNotFoundError):
                    size += entry.stat().st_size
        return size, writers

    def has_deliverer(self) -> bool:
        return locks.is_held(self.lock_path)

    def has_live_writers(self) -> bool:
        return any(locks.is_held(journal.lock_path) for journal in self.journals())

    def remove_journal(self, journal: Listing) -> None:
        for path in self.files.glob(f"{journal.name}.*"):
            if path != journal.lock_path:
                path.unlink(missing_ok=True)
        journal.lock_path.unlink(missing_ok=True)

    def remove(self, lock: locks.Lock) -> bool:
        """Removes the spool and releases `lock`, unless a writer has come in the meantime."""
        try:
            with suppress(FileNotFoundError):
                self.files.rmdir()
        except OSError:
            return False
        with suppress(OSError):
            for path in self.path.iterdir():
                if path not in (self.lock_path, self.files):
                    path.unlink(missing_ok=True)
            self.lock_path.unlink()
        lock.release()
        with suppress(OSError):
            if os.name == "nt":  # which cannot remove an open file
                self.lock_path.unlink()
            self.path.rmdir()
            self.path.parent.rmdir()
        return True

    def _file_names(self) -> list[str]:
        try:
            return os.listdir(self.files)
        except (FileNotFoundError, NotADirectoryError):
            return []
