"""Puts all hosts on one clock, using moments that are known to be the same on two of them."""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np

from otelbridge import cards, model
from otelbridge.analysis import sync_points, thresholds
from otelbridge.analysis.arrays import NONE, Ints, best, least, medians, numbered
from otelbridge.analysis.figures import ClockOffset
from otelbridge.analysis.sync_points import Steps
from otelbridge.analysis.table import Table

# Ranks leave these calls at different times.
_ONE_SIDED = r"(?i).*(broadcast|send|recv)|(\w+:)?(reduce|gather|scatter)$"

_Pairs = dict[tuple[int, int], int]  # A value is how far the second host's clock is ahead.


def correct(table: Table, steps: Steps) -> list[ClockOffset]:
    """Shifts the table's times, and returns the offsets that it took away."""
    host_of, hosts = numbered(str(each.get(model.HOST_NAME, "")) for each in table.resources)
    if len(hosts) < 2:
        return []
    host = host_of[table.process]
    pairs = _from_calls(table, host) | _from_collectives(table, steps, host)
    lowest_rank = least(host, np.where(table.rank == NONE, 2**62, table.rank), len(hosts))
    callers = {first for first, _ in pairs}
    order = sorted(range(len(hosts)), key=lambda each: (lowest_rank[each], each not in callers))
    ahead, reference = _solve(pairs, order)
    ahead[abs(ahead) < thresholds.CLOCK_OFFSET_NS] = 0
    table.shift(-ahead[host_of])
    offsets = [
        ClockOffset(hosts[each], hosts[reference[each]], int(ahead[each]))
        for each in np.flatnonzero(ahead).tolist()
    ]
    return sorted(offsets, key=lambda each: -abs(each.offset_ns))


def _from_collectives(table: Table, steps: Steps, host: Ints) -> _Pairs:
    """Estimates offsets from the ends of collectives, which all ranks leave together."""
    points = sync_points.of_collectives(table, steps)
    if not len(points.row):
        points = sync_points.of_backward_passes(table, steps)
    only_launched = table.has(model.HOST_TIME) & table.has(model.COLLECTIVE)
    usable = ~(table.named(_ONE_SIDED) | table.has(model.UNFINISHED) | only_launched)[points.row]
    rows, point = points.row[usable], points.point[usable]
    first = rows[best(point, len(points.row), -table.rank[rows])[point]]
    ahead = table.end[rows] - table.end[first]
    return _steady(host[first], host[rows], ahead)


def _from_calls(table: Table, host: Ints) -> _Pairs:
    """Estimates offsets by centring any server span that lies outside its caller's span."""
    rows = np.flatnonzero((table.parent != NONE) & (host != host[table.parent]))
    rows = rows[~table.has(cards.CARD_ID)[rows]]
    rows = rows[np.array([table.spans[row].kind == "server" for row in rows.tolist()], bool)]
    rows = rows[table.duration[rows] <= table.duration[table.parent[rows]]]
    caller = table.parent[rows]
    most, fewest = table.start[rows] - table.start[caller], table.end[rows] - table.end[caller]
    outside = (most < 0) | (fewest > 0)
    return _steady(host[caller], host[rows], np.where(outside, most // 2 + fewest // 2, 0))


def _steady(first: Ints, second: Ints, ahead: Ints) -> _Pairs:
    """The median offset of each pair of hosts, or zero if it is within the noise."""
    apart = first != second
    pair, hosts = numbered(zip(first[apart].tolist(), second[apart].tolist(), strict=True))
    ahead, size = ahead[apart], len(hosts)
    middle = medians(pair, ahead, size)
    scatter = medians(pair, abs(ahead - middle[pair]), size)
    enough = np.bincount(pair, minlength=size) >= thresholds.CLOCK_SAMPLES
    offsets = np.where(enough & (abs(middle) // 2 >= scatter), middle, 0)
    return dict(zip(hosts, offsets.tolist(), strict=True))


def _solve(pairs: _Pairs, order: list[int]) -> tuple[Ints, list[int]]:
    """Each host's offset from the first in `order` that it is connected with, and that host."""
    neighbours: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for (first, second), offset in pairs.items():
        neighbours[first].append((second, offset))
        neighbours[second].append((first, -offset))
    ahead, reference = [0] * len(order), [NONE] * len(order)
    for start in order:
        if reference[start] != NONE:
            continue
        reference[start], pending = start, deque([start])
        while pending:
            known = pending.popleft()
            for other, offset in neighbours[known]:
                if reference[other] == NONE:
                    ahead[other], reference[other] = ahead[known] + offset, start
                    pending.append(other)
    return np.array(ahead, np.int64), reference
