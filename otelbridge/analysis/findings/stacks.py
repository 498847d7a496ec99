"""The Python stacks that were recorded when a process stalled."""

from __future__ import annotations

import numpy as np

from otelbridge import model
from otelbridge.analysis.arrays import NONE
from otelbridge.analysis.step_costs import StepCosts
from otelbridge.analysis.table import Table


def text(table: Table, row: int) -> str:
    frames = table.spans[row].attributes[model.STACK]
    lines = frames if isinstance(frames, list | tuple) else [frames]
    return "\n".join(str(each).rstrip("\n") for each in lines)


def during(costs: StepCosts, step: int, lane: int) -> str | None:
    table, row = costs.table, int(costs.row[step, lane])
    rows = table.having(model.STACK)
    before_end = table.end[row] - table.end[rows]
    found = rows[(table.process[rows] == table.process[row]) & (before_end >= 0)]
    found = found[table.end[row] - table.end[found] <= np.sum(costs.ns[step, lane])]
    return text(table, int(found[0])) if len(found) and row != NONE else None
