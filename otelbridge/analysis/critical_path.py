"""The chain of work and waiting that decided how long each trace took."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otelbridge import model
from otelbridge.analysis import roles
from otelbridge.analysis.arrays import NONE, Ints, best, ints, totals
from otelbridge.analysis.causes import Causes
from otelbridge.analysis.figures import PathPart
from otelbridge.analysis.sync_points import SyncPoints
from otelbridge.analysis.table import Table

NOTHING_RAN = "(waiting)"

# A trace has two moments for each span, and its path may run through other traces as well. If each
# request waits for all earlier ones that is quadratic, so a path that runs this far ends in a wait.
_MOMENTS_PER_SPAN = 16
_SPARE = 2_000_000  # shared by all traces


class Paths(NamedTuple):
    """Segments that tile each of `traces` from its end back to its start."""

    traces: Ints
    trace: Ints
    owner: Ints  # a row, or NONE where nothing ran
    start: Ints
    end: Ints


def find(table: Table, collectives: SyncPoints) -> Paths:
    causes = Causes(table, collectives)
    traces = _own_traces(table)
    last_span = best(table.trace, len(table.trace_ids), table.end, table.duration)[traces]
    floor = table.trace_start[traces]
    limit = _MOMENTS_PER_SPAN * np.bincount(table.trace)[traces] + _SPARE // max(len(traces), 1)
    moments, start, lengths = _walk(causes, last_span, floor, limit)
    trace = np.repeat(traces, lengths)
    end = np.roll(start, 1)
    end[np.cumsum(lengths) - lengths] = table.trace_end[traces]
    owner = np.where(moments == NONE, NONE, causes.owner[moments])
    kept = end > start
    return Paths(traces, trace[kept], owner[kept], start[kept], end[kept])


def by_name(table: Table, paths: Paths) -> list[PathPart]:
    """Longest first."""
    names = [*table.names, NOTHING_RAN]
    name = np.append(table.name, len(table.names))[paths.owner]
    waiting = np.append(roles.waiting(table), True)[paths.owner]
    sums = totals(2 * name + waiting, paths.end - paths.start, 2 * len(names))
    parts = (PathPart(names[at // 2], ns, at % 2 == 1) for at, ns in enumerate(sums) if ns)
    return sorted(parts, key=lambda part: (-part.total_ns, part.name))


def _own_traces(table: Table) -> Ints:
    """Leaves out the traces that only repeat the time of others."""
    own = np.zeros(len(table.trace_ids), bool)
    own[table.trace[~roles.bookkeeping(table)]] = True
    if len(steps := table.having(model.STEP)):
        own[np.setdiff1d(table.trace[roles.profiler_session(table)], table.trace[steps])] = False
    for source, target in (table.batch, table.enclosing):
        elsewhere = table.trace[source] != table.trace[target]
        own[table.trace[target[elsewhere]]] = False
    return np.flatnonzero(own)


def _walk(causes: Causes, entries: Ints, floors: Ints, limits: Ints) -> tuple[Ints, Ints, Ints]:
    """Follows causes back from each entry to its floor.

    Returns the moments passed, the time reached after each, and their number for each entry.
    """
    size = len(causes.time) // 2
    # Memory views index nearly as fast as lists, and need no object for each element.
    earlier, time = causes.earlier.data, causes.time.data
    visitor = [NONE] * (2 * size)
    moments: list[int] = []
    reached: list[int] = []
    counts = []
    for entry, floor, limit in zip(entries.tolist(), floors.tolist(), limits.tolist(), strict=True):
        moment, now = entry, time[entry]
        for _ in range(limit):
            visitor[moment] = entry
            moments.append(moment)
            cause = earlier[moment]
            if cause == NONE or visitor[cause] == entry:
                cause = moment + size  # in a cycle of links, a span explains itself
                if moment >= size or visitor[cause] == entry:
                    moments[-1] = NONE
                    break
            then = time[cause]
            if then <= floor:
                break
            if then < now:  # with skewed clocks, a cause can seem to follow its effect
                now = then
            reached.append(now)
            moment = cause
        else:
            moments.append(NONE)
        reached.append(floor)
        counts.append(len(moments))
    return ints(moments), ints(reached), np.diff(ints(counts), prepend=0)
