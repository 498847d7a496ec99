"""Places where ranks, branches or batch members wait for the last of them to arrive."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otelbridge import cards, model
from otelbridge.analysis import roles
from otelbridge.analysis.arrays import (
    NONE,
    Flags,
    Ints,
    best,
    greatest,
    grouped,
    ints,
    least,
    numbered,
    ordinals,
)
from otelbridge.analysis.table import Table, whole

_PROCESS_GROUP = "Process Group Ranks"  # torch.profiler's argument
_TOGETHER = 4  # ranks left a span together if their ends are this much closer than their starts


class SyncPoints(NamedTuple):
    """One entry for each party to each point."""

    row: Ints
    point: Ints
    arrival: Ints
    last: Ints  # the entry of the party that arrived last

    @classmethod
    def of(cls, row: Ints, point: Ints, arrival: Ints) -> SyncPoints:
        """Leaves out whoever met nobody."""
        met = np.bincount(point)[point] > 1
        row, point, arrival = row[met], grouped(point[met]), arrival[met]
        return cls(row, point, arrival, best(point, len(row), arrival)[point])


class Steps(NamedTuple):
    """Training steps. Profiler files hold a trace for each rank's part of one."""

    rows: Ints  # the span of each rank in each step
    of_trace: Ints  # an index into `numbers`, or NONE
    numbers: Ints  # in order of time; a number may come round again


def steps(table: Table) -> Steps:
    rows = table.having(model.STEP)
    rows = rows[~roles.bookkeeping(table)[rows] & (table.rank[rows] != NONE)]
    own_rank = table.flags(table.having(model.RANK))[rows]  # `rank`, and not the root `step`
    place = grouped(table.trace[rows], table.rank[rows])
    chosen = best(place, len(rows), own_rank.astype(np.int64), table.duration[rows])
    chosen = chosen[chosen != NONE]
    rows, shares_trace = rows[chosen], own_rank[chosen]

    trace, start = table.trace[rows], table.start[rows]
    number = ints(map(whole, table.values(rows, model.STEP)))
    repeat = ordinals(grouped(number, table.rank[rows]), start)
    step = grouped(np.where(shares_trace, trace, NONE), number, np.where(shares_trace, 0, repeat))
    step = grouped(least(step, start, len(rows))[step], step)
    of_trace = np.full(len(table.trace_ids), NONE)
    of_trace[trace] = step
    return Steps(rows, of_trace, greatest(step, number, step.max(initial=NONE) + 1))


def of_ranks(table: Table, steps: Steps) -> SyncPoints:
    """Collectives; or, in a step that recorded none, the span that behaved like one."""
    rows = np.flatnonzero(roles.collective(table) & (table.rank != NONE))
    group, _ = numbered(map(str, table.values(rows, _PROCESS_GROUP)))
    recorded = _same_call(table, steps, rows, group)
    rows = np.flatnonzero(np.isin(table.parent, without(table, steps, recorded)))
    alike = _same_call(table, steps, rows, np.zeros_like(rows))
    implied = _left_together(table, steps, alike)
    rows = np.append(recorded.row, alike.row[implied])
    point = np.append(recorded.point, alike.point[implied] + len(recorded.row))
    return SyncPoints.of(rows, point, table.start[rows])


def at_step_ends(table: Table, steps: Steps, within: SyncPoints) -> SyncPoints:
    """Where ranks met nowhere within a step, it is over when the last of them is done."""
    rows = without(table, steps, within)
    return SyncPoints.of(rows, steps.of_trace[table.trace[rows]], table.end[rows])


def of_branches(table: Table) -> SyncPoints:
    merge, branch = table.after
    merged = table.flags(table.having(cards.STRAGGLER))[merge]
    return SyncPoints.of(branch[merged], merge[merged], table.end[branch[merged]])


def of_batches(table: Table) -> SyncPoints:
    stage, batch = table.batch
    return SyncPoints.of(stage, batch, table.start[stage])


def without(table: Table, steps: Steps, sync_points: SyncPoints) -> Ints:
    """The ranks' spans in the steps that hold none of `sync_points`."""
    step = steps.of_trace[table.trace[steps.rows]]
    return steps.rows[~np.isin(step, steps.of_trace[table.trace[sync_points.row]])]


def _same_call(table: Table, steps: Steps, rows: Ints, group: Ints) -> SyncPoints:
    """Ranks make their calls in one order, so the nth of a name in a step is the same call."""
    series = grouped(steps.of_trace[table.trace[rows]], table.name[rows], group)
    nth = ordinals(grouped(series, table.rank[rows]), table.start[rows])
    return SyncPoints.of(rows, grouped(series, nth), table.start[rows])


def _left_together(table: Table, steps: Steps, alike: SyncPoints) -> Flags:
    """In each step, the call that ranks entered furthest apart and still left together."""

    def spread(time: Ints) -> Ints:
        size = len(time)
        latest, earliest = greatest(alike.point, time, size), least(alike.point, time, size)
        return latest[alike.point] - earliest[alike.point]

    apart = spread(alike.arrival)
    likely = np.flatnonzero(spread(table.end[alike.row]) < apart // _TOGETHER)
    step = steps.of_trace[table.trace[alike.row[likely]]]
    chosen = best(step, len(steps.numbers), apart[likely])
    return np.isin(alike.point, alike.point[likely[chosen[chosen != NONE]]])
