"""Where time went, by name."""

from __future__ import annotations

import numpy as np

from otelbridge.analysis import roles
from otelbridge.analysis.arrays import NONE, Ints, covered, totals
from otelbridge.analysis.figures import Timing
from otelbridge.analysis.table import Table


def self_times(table: Table) -> Ints:
    """The part of each span during which none of its children ran."""
    children = np.flatnonzero(table.parent != NONE)
    child = np.append(children, table.enclosing.source)
    parent = np.append(table.parent[children], table.enclosing.target)
    bounds = table.start[parent], table.end[parent]
    start, end = table.start[child].clip(*bounds), table.end[child].clip(*bounds)
    self_ns = table.duration - covered(parent, start, end, table.size)
    self_ns[roles.bookkeeping(table)] = 0
    return self_ns


def by_name(table: Table, self_ns: Ints) -> list[Timing]:
    """Timings by name, most self time first. Percentiles use the nearest-rank method."""
    size = len(table.names)
    count = np.bincount(table.name, minlength=size)
    by_duration = np.argsort(table.duration)
    small_names = table.name[by_duration].astype(np.min_scalar_type(size))  # It sorts by radix.
    ordered = table.duration[by_duration[np.argsort(small_names, kind="stable")]]
    first = np.cumsum(count) - count
    percentiles = (ordered[first + (count * p - 1) // 100].tolist() for p in (50, 95, 99, 100))
    sums = (totals(table.name, column, size) for column in (table.duration, self_ns))
    rows = map(Timing, table.names, count.tolist(), *sums, *percentiles)
    return sorted(rows, key=lambda row: (-row.self_ns, row.name))
