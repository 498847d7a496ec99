"""What each stage of a time card waited for, so that a pipeline can be replayed."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from otelbridge import cards
from otelbridge.analysis import roles, sync_points
from otelbridge.analysis.arrays import NONE, Finishes, Floats, Ints
from otelbridge.analysis.requests import Requests


class Pipeline:
    """A stage follows its card's previous one. A wait also follows the work that held its queue."""

    def __init__(self, requests: Requests) -> None:
        self._table = table = requests.table
        self._requests = requests
        is_node = table.has(cards.STAGE_TO) | table.has(cards.STRAGGLER)
        rows = np.flatnonzero(is_node & (table.parent != NONE))
        self._rows = rows = rows[np.lexsort((table.start[rows], table.end[rows]))]
        self._under = Finishes(rows, table.parent[rows], table.end[rows])

        before_fork = np.full(table.size, NONE)
        before_fork[table.after.source] = table.after.target
        previous = self._under.last_by(table.parent[rows], table.start[rows])
        previous = np.where(previous == rows, self._before(rows), previous)
        self._previous = np.where(previous == NONE, before_fork[table.parent[rows]], previous)

        # A wait is recorded by the process that ends it, which was busy until just then.
        queued = roles.queue(table)
        work = rows[~roles.waiting(table)[rows]]
        waits = rows[queued[rows]]
        holder = Finishes(work, table.process[work], table.end[work]).last_by(
            table.process[waits], table.end[waits]
        )
        held = (holder != NONE) & (table.parent[holder] != table.parent[waits])
        held &= table.end[waits] - table.end[holder] < table.duration[waits] // 2
        self.holder = np.full(table.size, NONE)
        self.holder[waits[held]] = holder[held]

    def held_by(self, waits: Ints) -> Ints:
        """The stages, all of one name, that held up these waits longest, if most were held up."""
        table = self._table
        waits = waits[waits != NONE]
        held = waits[self.holder[waits] != NONE]
        ns = table.duration.astype(np.float64)
        if 2 * ns[held].sum() <= ns[waits].sum():
            return np.zeros(0, np.int64)
        holders = self.holder[held]
        name = np.bincount(table.name[holders], ns[held]).argmax()
        chosen: Ints = holders[table.name[holders] == name]
        return np.unique(chosen)

    def replay(self, rows: Ints, ns: Floats) -> Floats:
        """How much earlier each row would end, with these stages shorter and the same arrivals."""
        table = self._table
        gain = np.bincount(rows, ns, table.size + 1).tolist()  # The extra entry is for NONE.
        end = (table.end - table.end[self._rows].min(initial=0)).tolist()
        joined = self._branch_ends()
        nodes = self._rows
        waited = table.duration[nodes]
        columns = nodes, self._previous, self.holder[nodes], waited
        for row, previous, holder, length in zip(*(c.tolist() for c in columns), strict=True):
            if row in joined:
                last = max(end[each] for each in joined[row])
                gain[row] += min(last - end[each] + gain[each] for each in joined[row])
            elif holder == NONE:
                gain[row] += gain[previous]
            else:
                slack = end[holder] - (end[row] - length)
                gain[row] += min(gain[holder], gain[previous] + slack)
        return np.array(gain)

    def shortening(self, gain: Floats) -> Floats:
        """How much shorter each row would be."""
        shorter = gain.copy()
        shorter[self._rows] -= gain[self._previous]
        return shorter

    def saved(self, gain: Floats) -> Floats:
        """The time that each request would save."""
        roots = self._requests.rows
        saved: Floats = gain[self._under.last_by(roots, self._table.end[roots])]
        return saved.clip(0, self._requests.duration)

    def _before(self, rows: Ints) -> Ints:
        """The previous stage of a zero-length stage, which would otherwise follow itself."""
        return self._under.last_by(self._table.parent[rows], self._table.start[rows] - 1)

    def _branch_ends(self) -> dict[int, list[int]]:
        table, joined = self._table, defaultdict(list)
        merge, branch = sync_points.merged_branches(table)
        last = self._under.last_by(branch, table.end[branch])
        for row, stage in zip(merge.tolist(), last.tolist(), strict=True):
            if stage != NONE:
                joined[row].append(stage)
        return joined
