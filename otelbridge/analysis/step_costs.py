"""What each step cost on each rank, and what the run would have taken had it cost less."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otelbridge import model
from otelbridge.analysis import thresholds
from otelbridge.analysis.arrays import (
    NONE,
    Flags,
    Floats,
    Ints,
    greatest,
    grouped,
    lower_median,
    run_starts,
)
from otelbridge.analysis.phases import Kind
from otelbridge.analysis.table import Table
from otelbridge.analysis.timeline import START_UP, Timeline

_INNER_NAMES = 24  # Only this many of the largest names are kept apart from their phase.
_COLUMNS = 48  # Only this many of the largest phases are kept apart from "(other)".


class Cause(NamedTuple):
    name: str
    phase: str
    kind: Kind
    between_steps: bool
    columns: Flags


class Saving(NamedTuple):
    """Time to remove in a replay: `ns[step, lane]`, taken evenly from some columns."""

    ns: Floats
    columns: Flags


class StepCosts:
    """Holds `ns[step, lane, column]`, where a column is a span's name within a phase.

    The last step index, START_UP, holds the time before each rank's first step.
    """

    def __init__(self, table: Table, timeline: Timeline) -> None:
        self.table, self.timeline = table, timeline
        self.count, self.lanes = len(timeline.step_numbers), len(timeline.ranks)
        self.total_ns = timeline.end_ns - timeline.start_ns
        self._segments = np.flatnonzero((timeline.step >= START_UP) & (timeline.duration > 0))
        step, lane = timeline.step[self._segments], timeline.lane[self._segments]
        self._cell = step % (self.count + 1) * self.lanes + lane
        self._column = self._columns(lane)
        shape = self.count + 1, self.lanes, len(self.kind)
        flat = self._cell * shape[2] + self._column
        spent = np.bincount(flat, timeline.duration[self._segments], int(np.prod(shape)))
        self.ns: Floats = spent.astype(np.float64).reshape(shape)

        self.row = np.full(shape[:2], NONE)
        self.row[timeline.step_index, timeline.step_lane] = timeline.step_rows
        self.working: Flags = self.kind != Kind.WAITING
        self.step_ns: Floats = self._step_times()
        self.warm_up, self.steady = self._steady_state()
        self.typical_ns = float(np.median(self.step_ns[self.steady])) if len(self.steady) else 0.0

    def rank(self, lane: int) -> int | None:
        rank = int(self.timeline.ranks[lane])
        return None if rank == NONE else rank

    def number(self, step: int) -> int | None:
        number = int(self.timeline.step_numbers[step])
        return None if number == NONE else number

    def trace_id(self, step: int, lane: int) -> str:
        row = self.row[step, lane]
        return self.table.trace_id(int(self.row[step].max() if row == NONE else row))

    def cause(self, extra: Floats) -> Cause:
        """The phase that holds most of the extra time, or the span within it that does."""
        extra = extra.clip(0) * self.working
        group = grouped(self._phase, self.in_step.astype(np.int64))
        columns = group == np.bincount(group, extra).argmax()
        top = int(np.where(columns, extra, -1).argmax())
        name = phase = self._phase[top]
        if extra[top] >= thresholds.EXPLAINS * extra[columns].sum():
            name = self._name[top]
        names = self.timeline.names
        return Cause(
            names[name], names[phase], Kind(self.kind[top]), not self.in_step[top], columns
        )

    def by_phase(self) -> dict[str, Floats]:
        """Each step's time in each phase, on the rank that worked longest in that step."""
        steps = np.arange(self.count)
        ns = self.ns[steps, self.ns[:-1, :, self.working].sum(2).argmax(1)]
        names = self.timeline.names
        return {names[each]: ns[:, self._phase == each].sum(1) for each in np.unique(self._phase)}

    def phases(self) -> list[Flags]:
        """The columns of each phase. Time within steps and between them is kept apart."""
        group = grouped(self._phase, self.in_step.astype(np.int64))
        return [group == each for each in np.unique(group[self.working])]

    def price(self, *savings: Saving) -> int:
        """Replays the run: a rank's saving counts only as far as it brings sync points forward."""
        timeline = self.timeline
        share = np.zeros(len(self._segments))
        for ns, columns in savings:
            held = self.ns[:, :, columns].sum(2)
            share += (ns / held.clip(1)).ravel()[self._cell] * columns[self._column]
        removed = np.zeros(len(timeline.lane))
        removed[self._segments] = share.clip(0, 1) * timeline.duration[self._segments]
        return round(_replay(timeline, removed))

    def everywhere(self, steps: Ints, ns: Floats, columns: Flags) -> Saving:
        """A saving of `ns` in these steps, and of nothing in the others."""
        full = np.zeros(self.ns.shape[:2])
        full[steps] = ns
        return Saving(full, columns)

    def _columns(self, lane: Ints) -> Ints:
        timeline, segments = self.timeline, self._segments
        name, phase = timeline.name[segments], timeline.phase[segments]
        kind, in_step = timeline.kind[segments], timeline.in_step[segments]
        ns = timeline.duration[segments].astype(np.float64)

        def numbering() -> Ints:
            return grouped(name, phase, kind * 2 + in_step)

        def small(column: Ints, keep: int) -> Flags:
            """Flags all but the `keep` columns that are largest on any one rank, or in one call."""
            pair = grouped(column, lane)
            weight = np.zeros(int(column.max(initial=NONE)) + 1)
            np.maximum.at(
                weight, column, np.maximum(np.bincount(pair, ns)[pair], ns * self.count / 4)
            )
            flags: Flags = ~np.isin(column, np.argsort(-weight, kind="stable")[:keep])
            return flags

        column = numbering()
        if column.max(initial=0) >= _INNER_NAMES:
            name = np.where(small(column, _INNER_NAMES), phase, name)
            column = numbering()
        if column.max(initial=0) >= _COLUMNS:
            lumped = small(column, _COLUMNS) & (kind <= Kind.COMPUTE) & (kind != Kind.UNTRACED)
            lumped |= small(column, 2 * _COLUMNS) & (kind != Kind.WAITING)
            name[lumped] = phase[lumped] = timeline.other
            kind[lumped] = Kind.OTHER
            column = numbering()
        example = np.zeros(int(column.max(initial=NONE)) + 1, np.int64)
        example[column] = np.arange(len(column))
        self._name, self._phase = name[example], phase[example]
        self.kind: Ints = kind[example]
        self.in_step: Flags = in_step[example]
        return column

    def _step_times(self) -> Floats:
        """The length of each step on its slowest rank."""
        times: Floats = self.ns[:-1].sum(2).max(1)
        return times

    def _steady_state(self) -> tuple[int, Ints]:
        """The number of warm-up steps, and the steps that can be compared with each other."""
        table, present = self.table, self.row[:-1] != NONE
        rows = self.timeline.step_rows
        broken = [table.spans[row].status.code == "error" for row in rows.tolist()]
        broken = np.array(broken, bool) | table.has(model.UNFINISHED)[rows]
        whole = np.bincount(self.timeline.step_index, broken, self.count) == 0
        if (whole & present.all(1)).sum() * 2 >= whole.sum():
            whole &= present.all(1)
        steps = np.flatnonzero(whole)
        if not len(steps):
            return 0, steps
        # A rank that is missing from a step is taken to have been like the others.
        for step in steps[~present[steps].all(1)].tolist():
            self.ns[step, ~present[step]] = lower_median(self.ns[step, present[step]])
        work = self.ns[steps][:, :, self.working].sum(2).max(1)
        limit = min(thresholds.WARM_UP_STEPS, len(steps) // 4)
        slow = work[:limit] > thresholds.WARM_UP_RATIO * np.median(work[: 4 * limit + 1])
        warm_up = int(np.cumprod(slow).sum())
        # The first step has no time between steps before it, so it is not like the others.
        return warm_up, steps[max(warm_up, 1) :] if len(steps) > 3 else steps


def _replay(timeline: Timeline, removed: Floats) -> float:
    """How much earlier the last rank would end, were each segment shorter by `removed`."""
    waits, lanes = timeline.waits, len(timeline.ranks)
    before = np.cumsum(removed) - removed
    first = np.flatnonzero(run_starts(timeline.lane))
    before -= before[first][timeline.lane]
    arrivals = waits.arrival - timeline.start_ns
    released = greatest(waits.point, arrivals, int(waits.point.max(initial=0)) + 1)[waits.point]
    entries = zip(
        waits.lane.tolist(),
        (arrivals - before[timeline.arrival_segment]).tolist(),
        waits.blocked.tolist(),
        (released - arrivals).tolist(),
        np.roll(run_starts(waits.point), -1).tolist(),
        strict=True,
    )
    gained = [0.0] * lanes  # A rank gains by waiting less, and loses by waiting longer.
    parties: list[tuple[int, float, float]] = []
    release = -np.inf
    for lane, arrival, blocked, waited, is_last in entries:
        arrival -= gained[lane]
        release = max(release, arrival)
        if blocked:
            parties.append((lane, arrival, waited))
        if is_last:
            for lane, arrival, waited in parties:
                gained[lane] += waited - (release - arrival)
            parties, release = [], -np.inf
    saved = np.bincount(timeline.lane, removed, lanes) + gained
    busy = np.flatnonzero(timeline.in_step | (timeline.kind != Kind.UNTRACED))
    ends = np.full(lanes, timeline.start_ns)
    np.maximum.at(ends, timeline.lane[busy], (timeline.start + timeline.duration)[busy])
    idle = ends.max() - ends
    return max(float((saved + idle).min()), 0.0)
