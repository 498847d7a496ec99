"""The processes and threads of another producer's trace, as resources and lanes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from otelbridge.formats.chrome.events import EventScanner, Key, TraceEvent, arguments
from otelbridge.formats.span_tree import Lane
from otelbridge.model import (
    HOST_NAME,
    PID,
    PROCESS_NAME,
    RANK,
    SERVICE_NAME,
    Attributes,
    whole_number,
)


class Threads:
    def __init__(self) -> None:
        self._as_written: dict[tuple[Key, Key], int] = {}
        self._numbers: dict[tuple[str, Hashable], int] = {}
        self._async_tracks: dict[int, str] = {}
        self._process_names: dict[str, str] = {}
        self._process_labels: dict[str, str] = {}
        self._thread_names: dict[tuple[str, Hashable], str] = {}

    def lane(self, pid: Key, tid: Key) -> int:
        try:
            return self._as_written[pid, tid]
        except KeyError:
            # One file may write the same thread as 7 and as "7".
            number = self._numbers.setdefault((_text(pid), _text(tid)), len(self._numbers))
            self._as_written[pid, tid] = number
            return number

    def async_lane(self, pid: Key, operation: Hashable, label: str) -> int:
        number = self._numbers.setdefault((_text(pid), operation), len(self._numbers))
        self._async_tracks.setdefault(number, label)
        return number

    def describe(self, event: TraceEvent) -> None:
        args, pid = arguments(event.args), _text(event.pid)
        if event.name == "process_name":
            self._process_names[pid] = _text(args.get("name"))
        elif event.name == "process_labels":
            self._process_labels[pid] = _text(args.get("labels"))
        elif event.name == "thread_name":
            self._thread_names[pid, _text(event.tid)] = _text(args.get("name"))

    def lanes(self, scanner: EventScanner) -> list[Lane]:
        # Only these two are taken from the file's metadata, which can hold a job's secrets.
        common: Attributes = {}
        if isinstance(host := scanner.metadata("host_name"), str):
            common[HOST_NAME] = host
        distributed = scanner.metadata("distributedInfo")
        stated = distributed.get("rank") if isinstance(distributed, dict) else None
        if (rank := whole_number(_text(stated))) is not None:
            common[RANK] = rank
        resources = {pid: self._resource(pid) | common for pid in {pid for pid, _ in self._numbers}}
        uses = Counter((key[0], self._thread_names.get(key)) for key in self._numbers)
        lanes = []
        for (pid, tid), number in self._numbers.items():
            if not isinstance(tid, str):
                track = f"{self._async_tracks[number]} (async)"
            elif name := self._thread_names.get((pid, tid)):
                track = name if uses[pid, name] == 1 else f"{name} {tid}"
            else:
                track = f"thread {tid}" if tid.lstrip("-").isdecimal() else tid or "thread"
            lanes.append(Lane(resources[pid], track))
        return lanes

    def _resource(self, pid: str) -> Attributes:
        name, numbered = self._process_names.get(pid), whole_number(pid) is not None
        resource: Attributes = {SERVICE_NAME: name or ("process" if numbered or not pid else pid)}
        if numbered:
            resource[PID] = int(pid)
        if label := self._process_labels.get(pid) or (name and not numbered and pid):
            resource[PROCESS_NAME] = label
        return resource


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # A data frame writes integers as floats if their column has gaps.
    return "" if value is None else str(value).strip()
