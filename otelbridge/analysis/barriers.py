"""Barriers that no span records, as in `if rank == 0: save()` followed by `dist.barrier()`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otelbridge.analysis import thresholds
from otelbridge.analysis.arrays import NONE, Finishes, Ints, best, run_starts
from otelbridge.analysis.foreground import Loops
from otelbridge.analysis.sync_points import Steps
from otelbridge.analysis.table import Edges, Table


class Barriers(NamedTuple):
    """An entry for each rank at each of them, the rank that was waited for included."""

    step: Ints  # the row of the rank's step that came next
    point: Ints
    arrival: Ints
    awaited: Ints  # the row of the span that ended last


def find(table: Table, steps: Steps, loops: Loops) -> Barriers:
    """Ranks that did nothing traced during one rank's long span, and went on soon after it."""
    rows, lane = loops.steps, loops.lane[loops.steps]
    work = np.flatnonzero(loops.foreground)
    latest = Finishes(work, loops.lane[work], table.end[work]).last_by(lane, table.start[rows])
    since = np.where(
        run_starts(lane), table.start[work].min(initial=2**62), table.start[np.roll(rows, 1)]
    )
    since = np.minimum(since, table.start[rows])
    known = (latest != NONE) & (table.end[latest] >= since)
    arrival = np.where(known, table.end[latest], since)
    # A step with no span of its own is all work, as far as anyone can tell.
    arrival = np.where(known | run_starts(lane), arrival, table.end[np.roll(rows, 1)])

    point = steps.of_trace[table.trace[rows]]
    last = best(point, len(steps.numbers), np.where(known, arrival, -(2**62)))[point]
    waited, after = arrival[last] - arrival, table.start[rows] - arrival[last]
    held = known[last] & (waited >= thresholds.SPIKE_NS) & (after >= 0) & (after < waited // 2)
    held &= table.duration[latest[last]] >= waited // 2
    kept = held | np.isin(np.arange(len(rows)), last[held])
    return Barriers(rows[kept], point[kept], arrival[kept], latest[last[kept]])


def followed(between: Edges, barriers: Barriers) -> Edges:
    """Adds to the order of spans between steps that each rank went on after the one it awaited."""
    others = ~np.isin(between.source, barriers.step)
    source = np.append(between.source[others], barriers.step)
    return Edges(source, np.append(between.target[others], barriers.awaited))
