"""Finds whom the others waited for: the last to arrive, which seldom looks slow itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from otelbridge import cards
from otelbridge.analysis import roles, sync_points
from otelbridge.analysis.arrays import (
    NONE,
    Finishes,
    Ints,
    best,
    covered,
    greatest,
    grouped,
    least,
    nearest_ancestor,
    numbered,
    totals,
)
from otelbridge.analysis.figures import Label, Straggler, label
from otelbridge.analysis.sync_points import Steps, SyncPoints
from otelbridge.analysis.table import Table

_SKEW_ALLOWANCE = 10  # A rank may seem to leave a collective early by 1/10 of its length.
_EXPLAINS = 4  # A cause is named only if it accounts for a quarter of the wait.


_Causes = dict[int, tuple[str, int]]  # This maps a party to a span name and its extra time.


class Lateness(NamedTuple):
    """How long after the first rank each rank arrived, at each sync point."""

    step: Ints  # This is an index into `step_numbers`.
    rank: Ints
    late_ns: Ints
    step_numbers: Ints


class _Waits(NamedTuple):
    occasion: Ints  # An occasion is a step, a collective outside any step, or a merge.
    culprit: Ints  # This is an index into the ranks or branches.
    start: Ints
    end: Ints


def among_ranks(
    table: Table, steps: Steps, within: SyncPoints, self_ns: Ints
) -> tuple[list[Straggler], Lateness]:
    ends = sync_points.at_step_ends(table, steps, within)
    row = np.append(within.row, ends.row)
    point = np.append(within.point, ends.point + len(within.row))
    arrival = np.append(within.arrival, ends.arrival)
    last = np.append(within.last, ends.last + len(within.row))
    step = steps.of_trace[table.trace[row]]
    # A rank that left before the last one came, as the sender of a broadcast may, did not wait.
    waited = arrival[last] - table.end[row] <= table.duration[row] // _SKEW_ALLOWANCE
    waited[len(within.row) :] = True
    since = np.where(waited, arrival, arrival[last])
    late_ns = since - least(point, since, len(row))[point]
    stepped = step != NONE
    shown = stepped & waited
    lateness = Lateness(step[shown], table.rank[row][shown], late_ns[shown], steps.numbers)
    if not len(row):
        return [], lateness

    ranks, party = np.unique(table.rank, return_inverse=True)
    occasion = grouped(step, np.where(stepped, 0, point))
    waits = _Waits(occasion, party[row[last]], since, arrival[last])
    working = (table.rank != NONE) & ~roles.collective(table) & ~table.flags(within.row)
    working[steps.rows] = False
    own_ns = _until_arrival(table, row, arrival, self_ns)
    causes = _slow_in(table, np.where(working, party, NONE), party[row], own_ns)
    rows = _tally("rank", ranks.tolist(), waits, causes)
    _keep_causes_that_came_first(table, rows, row[last], arrival[last] - since, own_ns)
    return rows, lateness


def among_branches(table: Table, self_ns: Ints) -> list[Straggler]:
    merges = sync_points.of_branches(table)
    if not len(merges.row):
        return []
    party, sub_ids = numbered(map(label, table.values(merges.row, cards.SUB_ID)))
    waits = _Waits(merges.point, party[merges.last], merges.arrival, merges.arrival[merges.last])
    of_branch = np.full(table.size + 1, NONE)  # The extra entry is for root spans.
    of_branch[merges.row] = party
    branch = np.append(nearest_ancestor(table.parent, table.flags(merges.row)), NONE)[table.parent]
    causes = _slow_in(table, of_branch[branch], party, self_ns)
    return _tally("branch", sub_ids, waits, causes)


def _tally(
    kind: Literal["rank", "branch"], ids: Sequence[Label], waits: _Waits, causes: _Causes
) -> list[Straggler]:
    """Blames each occasion on whoever held it up longest.

    A late rank is late for every gradient bucket at once, so waits that overlap count once.
    """
    size, occasions = len(waits.occasion), int(waits.occasion.max()) + 1
    pair = grouped(waits.occasion, waits.culprit)
    wait = covered(pair, waits.start, waits.end, size)[pair]
    worst = best(waits.occasion, occasions, wait)
    worst = worst[wait[worst] > 0]
    counts = np.bincount(waits.culprit[worst], minlength=len(ids)).tolist()
    waited = totals(waits.culprit[worst], wait[worst], len(ids))
    rows = []
    for party in np.flatnonzero(counts).tolist():
        name, extra_ns = causes.get(party, (None, 0))
        slow_in = name if extra_ns * _EXPLAINS >= waited[party] else None
        rows.append(Straggler(kind, ids[party], counts[party], waited[party], occasions, slow_in))
    return rows


def _keep_causes_that_came_first(
    table: Table, found: list[Straggler], late: Ints, waited: Ints, own_ns: Ints
) -> None:
    """Drops each cause that did not run shortly before the arrivals that others waited for."""
    named = {(each.id, each.slow_in): each for each in found if each.slow_in is not None}
    late, waited = late[waited > 0], waited[waited > 0]
    wanted = {name for _, name in named}
    names = [at for at, name in enumerate(table.names) if name in wanted]
    rows = np.flatnonzero(np.isin(table.name, names) & (table.rank != NONE))
    rank = grouped(table.rank)
    arrivals = Finishes(np.arange(len(late)), rank[late], table.end[late])
    following = arrivals.first_from(rank[rows], table.start[rows])
    rows, following = rows[following != NONE], following[following != NONE]
    pair = grouped(following, table.name[rows])
    first = best(pair, int(pair.max(initial=NONE)) + 1, own_ns[rows])
    spent = np.minimum(np.bincount(pair, own_ns[rows]), waited[following[first]])
    explained: Counter[tuple[Label, str | None]] = Counter()
    for row, ns in zip(rows[first].tolist(), spent.tolist(), strict=True):
        explained[int(table.rank[row]), table.names[table.name[row]]] += ns
    for key, each in named.items():
        if explained[key] * _EXPLAINS < each.wait_ns:
            each.slow_in = None


def _until_arrival(table: Table, rows: Ints, arrival: Ints, self_ns: Ints) -> Ints:
    """Self times until the rank arrives, as a cause lies before the wait that it explains."""
    place, rank = grouped(table.trace, table.rank), grouped(table.rank)
    arrived = greatest(place[rows], arrival, table.size)[place].clip(table.start, table.end)
    own = np.where(arrived > table.start, np.minimum(self_ns, arrived - table.start), self_ns)
    return own * (table.start < greatest(rank[rows], arrival, table.size)[rank])


def _slow_in(table: Table, party: Ints, attendance: Ints, self_ns: Ints) -> _Causes:
    """For each party, the work on which it spent most beyond the others' average."""
    size = int(attendance.max()) + 1
    appearances = np.bincount(attendance, minlength=size)
    rows = np.flatnonzero(np.isin(party, attendance) & ~roles.waiting(table))
    cells, cell = np.unique(table.name[rows] * size + party[rows], return_inverse=True)
    name, owner = np.divmod(cells, size)
    spent = np.bincount(cell, self_ns[rows]) / appearances[owner]
    others = (np.bincount(name, spent)[name] - spent) / max(len(appearances.nonzero()[0]) - 1, 1)
    excess = ((spent - others) * appearances[owner]).clip(0, 2.0**62).astype(np.int64)
    worst = best(owner, size, excess)
    return {int(owner[at]): (table.names[name[at]], int(excess[at])) for at in worst[worst != NONE]}
