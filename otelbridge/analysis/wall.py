"""The whole length of a run, in parts that add up to it."""

from __future__ import annotations

import numpy as np

from otelbridge.analysis import phases, roles
from otelbridge.analysis.arrays import NONE, Flags, Ints, grouped, topmost, totals
from otelbridge.analysis.critical_path import NOTHING_RAN, Paths
from otelbridge.analysis.figures import RankWall, Wall, WallPart
from otelbridge.analysis.phases import Kind
from otelbridge.analysis.step_costs import StepCosts
from otelbridge.analysis.table import Table
from otelbridge.analysis.timeline import START_UP

_USEFUL = (Kind.UNTRACED, Kind.OTHER, Kind.TRAINING, Kind.COMPUTE)


def of_training(costs: StepCosts) -> Wall:
    timeline = costs.timeline
    names = [*timeline.names, phases.START_UP, phases.WARM_UP]
    part = timeline.phase.copy()
    warming = (timeline.step >= 0) & (timeline.step < costs.warm_up)
    named_anyway = np.isin(timeline.kind, (Kind.COMPILE, Kind.WAITING))
    part[(timeline.step == START_UP) & ~named_anyway] = len(names) - 2
    part[warming & ~named_anyway] = len(names) - 1

    cell = grouped(timeline.lane, part)
    example = np.zeros(int(cell.max()) + 1, np.int64)
    example[cell] = np.arange(len(cell))
    by_lane: list[dict[str, int]] = [{} for _ in range(costs.lanes)]
    summed: dict[str, int] = {}
    cells = timeline.lane[example].tolist(), part[example].tolist()
    for lane, name, ns in zip(*cells, totals(cell, timeline.duration, len(example)), strict=True):
        for sums in by_lane[lane], summed:
            sums[names[name]] = sums.get(names[name], 0) + ns
    parts = _parts({name: ns // costs.lanes for name, ns in summed.items()})
    if parts:
        parts[0].total_ns += costs.total_ns - sum(each.total_ns for each in parts)

    useful = np.isin(timeline.kind, _USEFUL) & timeline.in_step & ~warming
    if (on_gpu := timeline.phase == timeline.names.index(phases.GPU, timeline.untraced)).any():
        useful = on_gpu & ~warming  # The host's work counts only as far as it keeps the GPU busy.
    useful_ns = int(timeline.duration[useful].sum(dtype=np.float64) / costs.lanes)
    ranks = [RankWall(costs.rank(lane), _parts(sums)) for lane, sums in enumerate(by_lane)]
    return Wall(costs.total_ns, parts, min(useful_ns, costs.total_ns), ranks)


def of_paths(table: Table, paths: Paths) -> Wall:
    """With no steps, a moment goes to the critical path of the oldest trace that is under way."""
    if not len(paths.start):
        return Wall()
    times, place = np.unique(np.append(paths.start, paths.end), return_inverse=True)
    low, high = np.split(place, 2)
    working: Flags = ~np.append(roles.waiting(table), True)[paths.owner]
    order = np.lexsort((-table.trace_start[paths.trace], working))
    winner = topmost(low[order], high[order], np.arange(len(order)), len(times) - 1)
    names = [*table.names, NOTHING_RAN, phases.UNTRACED]
    name: Ints = np.append(table.name, len(table.names))[paths.owner[order]]
    part = np.where(winner == NONE, len(names) - 1, name[winner])
    sums: dict[str, int] = {}
    for each, ns in zip(names, totals(part, np.diff(times), len(names)), strict=True):
        sums[each] = sums.get(each, 0) + ns
    return Wall(int(times[-1]) - int(times[0]), _parts(sums))


def _parts(sums: dict[str, int]) -> list[WallPart]:
    parts = (WallPart(name, ns) for name, ns in sums.items() if ns)
    return sorted(parts, key=lambda part: (-part.total_ns, part.name))
