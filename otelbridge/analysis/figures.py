"""What a report says. These are also the rows of `report --json`, so fields are only added."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct, field

VERSION = 1

Label = int | str | None


def label(value: Any) -> Label:
    """A card's or a branch's id, which users may make of anything."""
    return value if value is None or isinstance(value, int | str) else str(value)


class Timing(Struct):
    name: str
    count: int
    total_ns: int
    self_ns: int
    p50_ns: int
    p95_ns: int
    p99_ns: int
    max_ns: int


class PathPart(Struct):
    name: str
    total_ns: int
    waiting: bool


class Straggler(Struct):
    kind: Literal["rank", "branch"]
    id: Label
    count: int
    wait_ns: int
    out_of: int  # steps, collectives or merges
    slow_in: str | None  # where it spent the most time beyond its peers


class Overlap(Struct):
    rank: int
    communication_ns: int
    overlapped_ns: int
    exposed_ns: int


class Unfinished(Struct):
    name: str
    pid: int | None
    start_ns: int
    open_ns: int
    process: str
    rank: int | None
    inside: list[str] = []  # the open spans around it, outermost first
    innermost: bool = True
    card_id: Label = None
    last_stage: str | None = None
    branch: Label = None


class Change(Struct):
    name: str
    change: Literal["slower", "faster", "new", "gone"]
    baseline_count: int
    count: int
    baseline_mean_ns: int
    mean_ns: int
    self_change_ns: int  # what the change cost this run in all; negative for a saving
    path_change_ns: int  # the same, on the critical path


FindingKind = Literal[
    "hang", "failure", "straggler", "spike", "drift", "tail", "bottleneck", "regression"
]


class Finding(Struct):
    kind: FindingKind
    text: str
    cause: str | None = None
    rank: int | None = None
    step: int | None = None
    trace_id: str | None = None
    cost_ns: int | None = None  # how much shorter the run, or all requests, would be without it
    stack: str | None = None
    advice: str | None = None
    ranks: list[int] = []  # all those at fault, where they are not all that there are
    steps: list[int] = []  # all those of a spike
    waiting: list[int] = []  # the ranks that only wait, in a hang or a failure
    sequence: int | None = None  # of the collective that they wait in


class WallPart(Struct):
    name: str
    total_ns: int


class RankWall(Struct):
    rank: int | None
    parts: list[WallPart]


class Wall(Struct):
    total_ns: int = 0
    parts: list[WallPart] = []  # the mean over ranks
    useful_ns: int | None = None  # None without steps
    ranks: list[RankWall] = []


class Slow(Struct):
    step: int | None
    card_id: Label
    trace_id: str
    duration_ns: int
    cause: str | None
    rank: int | None


class Error(Struct):
    name: str
    message: str
    count: int
    trace_id: str  # of the first


class Group(Struct):
    value: Label
    count: int
    errors: int
    p50_ns: int
    p95_ns: int
    p99_ns: int
    max_ns: int
    cause: str | None  # what its requests spend most time in
    trace_id: str  # of the slowest


class ClockOffset(Struct):
    host: str
    reference: str
    offset_ns: int  # positive if `host` is ahead


class Typical(Struct):
    of: Literal["step", "request"]
    count: int
    duration_ns: int
    baseline_ns: int | None = None


class Report(Struct, kw_only=True):
    version: int = VERSION
    span_count: int
    trace_count: int  # of the traces that `critical_path` covers
    spans: list[Timing]
    critical_path: list[PathPart]
    stragglers: list[Straggler]
    overlap: list[Overlap]
    unfinished: list[Unfinished]
    changes: list[Change] | None = None  # None without a baseline
    wall: Wall = field(default_factory=Wall)
    findings: list[Finding] = []
    slowest: list[Slow] = []
    errors: list[Error] = []
    typical: Typical | None = None
    by: str | None = None
    groups: list[Group] = []
    run: str | None = None
    clock_offsets: list[ClockOffset] = []
    notes: list[str] = []  # what a reader should know, and is no finding
