"""Separates the spans that a training loop waited for from those in the background."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otelbridge import cards, model
from otelbridge.analysis import roles
from otelbridge.analysis.arrays import (
    NONE,
    Finishes,
    Flags,
    Ints,
    best,
    grouped,
    nearest_ancestor,
    run_starts,
)
from otelbridge.analysis.phases import Kind
from otelbridge.analysis.sync_points import Steps
from otelbridge.analysis.table import Edges, Table

_SPARSE = 8  # A rank that is in fewer than one step of this many is left out of the figures.
_BACKGROUND = 0.2  # Spans outside steps are background work if this share overlaps a step.


class Loops(NamedTuple):
    """The training loop of each rank. A lane is an index into `ranks`."""

    ranks: Ints
    steps: Ints  # These rows are sorted by lane and time, and do not overlap within a lane.
    lane: Ints  # Every row has a lane, which is NONE in a process that makes no steps.
    foreground: Flags  # Steps, and the spans that enclose them, are not flagged here.
    around: Flags  # These spans enclose steps, as an epoch does.


def find(table: Table, steps: Steps, kind: Ints) -> Loops:
    rows = _training_steps(table, steps, kind)
    ranks, step_lane = np.unique(table.rank[rows], return_inverse=True)
    of_process = np.full(len(table.resources), NONE)
    of_process[table.process[rows]] = step_lane
    # Only a trace written by hand has several ranks in one process.
    owner = nearest_ancestor(table.parent, table.flags(rows))
    lane_of_step = np.full(table.size + 1, NONE)
    lane_of_step[rows] = step_lane
    lane = of_process[table.process]
    descends = (owner != NONE) & (table.process == table.process[owner])
    lane[descends] = lane_of_step[owner[descends]]

    host = (lane != NONE) & ~roles.bookkeeping(table) & ~roles.on_device(table)
    host &= ~table.has(model.STEP) & ~table.has(cards.CARD_ID)
    own_thread = np.isin(table.track, table.track[rows])
    autograd = np.isin(table.track, table.track[roles.backward_op(table)])
    host &= own_thread | autograd | ~roles.imported(table)
    host &= own_thread | (kind != Kind.COMMUNICATION) | ~descends
    outlasts = (table.end > table.end[owner]) & ~table.has(model.UNFINISHED)
    inside = host & descends & ~(outlasts & ~own_thread)

    inside[_asynchronous(table, inside, kind == Kind.COMMUNICATION)] = False

    others = np.flatnonzero(host & ~descends)
    following = Finishes(rows, step_lane, table.end[rows]).first_from(
        lane[others], table.start[others] + 1
    )
    overlaps = (following != NONE) & (table.start[following] < table.end[others])
    encloses = overlaps & (table.start[others] <= table.start[following])
    encloses &= table.end[following] <= table.end[others]
    # A prefetching thread's spans fall between steps too, so each name is judged as a whole.
    series = grouped(lane[others], table.track[others], table.name[others])
    beside = np.bincount(series, overlaps) > _BACKGROUND * np.bincount(series)
    stops_all_threads = np.isin(kind[others], (Kind.GC, Kind.COMPILE))
    between = stops_all_threads | ~(overlaps | beside[series])
    around = table.flags(others[encloses & ~stops_all_threads])
    return Loops(ranks, rows, lane, inside | table.flags(others[between]), around)


def with_all_ranks(table: Table, loops: Loops | None) -> Loops:
    """Adds a lane for each rank that stopped before its first step, or soon after."""
    nothing, none = np.zeros(table.size, bool), np.zeros(0, np.int64)
    loops = loops or Loops(none, none, np.full(table.size, NONE), nothing, nothing)
    own = ~roles.imported(table) & ~roles.bookkeeping(table) & ~table.has(cards.CARD_ID)
    rows = np.flatnonzero(own & ~np.isin(table.rank, loops.ranks) & (loops.lane == NONE))
    if len(loops.ranks) or (table.rank[rows] != NONE).any():
        rows = rows[table.rank[rows] != NONE]
    ranks, rank = np.unique(table.rank[rows], return_inverse=True)
    # A rank's workers have its number too, and start later than it does.
    is_step = table.has(model.STEP)
    first = rows[best(rank, len(ranks), is_step[rows].astype(np.int64), -table.start[rows])]
    of_process = np.full(len(table.resources), NONE)
    of_process[table.process[first]] = len(loops.ranks) + np.arange(len(ranks))
    added = (of_process[table.process] != NONE) & (loops.lane == NONE)
    steps = np.flatnonzero(added & is_step & table.has(model.RANK))
    return Loops(
        np.append(loops.ranks, ranks),
        np.append(loops.steps, steps),
        np.where(added, of_process[table.process], loops.lane),
        loops.foreground | (added & own & ~is_step),
        loops.around,
    )


def _asynchronous(table: Table, inside: Flags, collective: Flags) -> Ints:
    """Collectives that begin while a sibling runs, as those of gradient buckets do."""
    calls, work = (np.flatnonzero(inside & each) for each in (collective, ~collective))
    siblings = Finishes(work, table.parent[work], table.end[work])
    running = siblings.first_from(table.parent[calls], table.start[calls] + 1)
    beside = (running != NONE) & (table.start[running] < table.start[calls])
    beside |= np.array([each is not None for each in table.values(calls, "bucket")], bool)
    return np.compress(beside, calls)


def _training_steps(table: Table, steps: Steps, kind: Ints) -> Ints:
    """Each rank's busiest series of steps, without those of evaluation or around other steps."""
    rows = steps.rows
    evaluating = nearest_ancestor(table.parent, kind == Kind.EVAL) != NONE
    nested, around = table.enclosing
    in_eval = np.isin(table.trace[rows], table.trace[nested[evaluating[around]]])
    rows = rows if in_eval.all() else rows[~in_eval]
    outer = np.isin(table.trace[rows], table.trace[around[~evaluating[around]]])
    rows = rows if outer.all() else rows[~outer]

    rank = grouped(table.rank[rows])
    series = grouped(rank, table.track_name(rows))
    busy = np.bincount(series, table.duration[rows]).astype(np.float64).clip(0, 2.0**62)
    busiest = series[best(rank, int(rank.max()) + 1, busy.astype(np.int64)[series], series)]
    rows = rows[series == busiest[rank]]
    rows = rows[np.lexsort((table.start[rows], table.rank[rows]))]

    kept, free_from = [], 0
    columns = rows, run_starts(table.rank[rows]), table.start[rows], table.end[rows]
    for row, first, start, end in zip(*(each.tolist() for each in columns), strict=True):
        if first or start >= free_from:
            kept.append(row)
            free_from = end
    rows = np.array(kept, np.int64)
    rank = grouped(table.rank[rows])
    count = np.bincount(rank)
    needed = min(len(np.unique(steps.of_trace[table.trace[rows]])) // _SPARSE, count.max())
    return rows[count[rank] >= needed]


def between_steps(table: Table, loops: Loops) -> Edges:
    """Edges from each step, or span between steps, to what its rank did just before it."""
    outside = loops.foreground & (nearest_ancestor(table.parent, table.has(model.STEP)) == NONE)
    rows = np.flatnonzero(outside & ~np.append(outside, False)[table.parent])
    steps = Finishes(loops.steps, loops.lane[loops.steps], table.end[loops.steps])
    following = steps.first_from(loops.lane[rows], table.start[rows] + 1)
    preceded = steps.last_by(loops.lane[rows], table.start[rows]) != NONE
    rows = rows[preceded & (following != NONE) & (table.end[rows] <= table.start[following])]
    rows = np.append(rows, loops.steps)
    rows = rows[np.lexsort((table.end[rows], table.start[rows], loops.lane[rows]))]
    later, earlier = rows[1:], rows[:-1]
    chained = outside[earlier] & (table.end[earlier] <= table.start[later])
    return Edges(later[chained], earlier[chained])
