"""Assigns every moment of a training run, on each rank, to exactly one span."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otelbridge import model
from otelbridge.analysis import phases, roles, waits
from otelbridge.analysis.arrays import NONE, Flags, Ints, grouped, ints, run_starts, topmost
from otelbridge.analysis.barriers import Barriers
from otelbridge.analysis.foreground import Loops
from otelbridge.analysis.phases import Kind
from otelbridge.analysis.sync_points import Steps, SyncPoints
from otelbridge.analysis.table import Table, whole

START_UP, AFTER_LAST_STEP, NOT_RECORDED = -1, -2, -3  # These stand in for a step's index.


class _Layer(NamedTuple):
    """Intervals, of which the last in this order wins where they overlap."""

    lane: Ints
    start: Ints
    end: Ints


class Timeline:
    """Segments that tile each lane from `start_ns` to `end_ns`, by lane and then by time.

    A segment has the `name` of its innermost span and of its `phase`, both indexes into `names`.
    Its `step` is an index into `step_numbers`, and the time between steps counts for the later.
    """

    def __init__(
        self,
        table: Table,
        steps: Steps,
        loops: Loops,
        kind: Ints,
        points: SyncPoints,
        barriers: Barriers,
    ) -> None:
        self.ranks = loops.ranks
        self.names = [*table.names, phases.UNTRACED, phases.OTHER, phases.WAITING]
        self.names += [phases.GPU, phases.GPU_TRANSFER]
        self.untraced, self.other, waiting, gpu, gpu_transfer = range(
            len(table.names), len(self.names)
        )
        used, self.step_index = np.unique(
            steps.of_trace[table.trace[loops.steps]], return_inverse=True
        )
        self.step_numbers: Ints = steps.numbers[used]
        self.step_rows, self.step_lane = loops.steps, loops.lane[loops.steps]

        host = np.flatnonzero(loops.foreground)
        host = host[np.lexsort((-table.end[host], table.start[host]))]
        device, device_lane = _device_work(table, loops)
        self._bound(table, loops, host, device, steps)
        self.waits = blocked = waits.find(table, loops, points, barriers, device_lane)
        transfer = roles.communication(table)[device]

        def spans(rows: Ints, lane: Ints = loops.lane) -> _Layer:
            return _Layer(lane[rows], table.start[rows], table.end[rows])

        by_phase = host[::-1][np.argsort(kind[host[::-1]], kind="stable")]
        periods, period_step = self._periods(table)
        layers = [
            *(spans(host), spans(by_phase), spans(loops.steps), periods),
            _Layer(blocked.lane, blocked.released, blocked.transferred),
            spans(device[transfer], device_lane),
            _Layer(blocked.lane, blocked.arrival, blocked.released),
            spans(device[~transfer], device_lane),
        ]
        inner, outer, in_step, period, sent, sending, waited, computing = self._cut(layers)

        def pick(values: Ints, chosen: Ints, default: int) -> Ints:
            return np.append(values, default)[chosen]

        self.step = pick(period_step, period, NOT_RECORDED)
        self.in_step: Flags = in_step != NONE
        self.name = pick(table.name[host], inner, self.untraced)
        self.phase = pick(table.name[by_phase], outer, self.untraced)
        self.kind = pick(kind[by_phase], outer, Kind.UNTRACED)

        # A collective of an evaluation or a checkpoint is part of it.
        here = (sent != NONE) & (self.kind < Kind.COMMUNICATION)
        name = table.name[blocked.row[sent[here]]]
        self._overlay(here, name, name, Kind.COMMUNICATION)
        here = sending != NONE
        name = table.name[device[transfer][sending[here]]]
        self._overlay(here, name, gpu_transfer, Kind.COMMUNICATION)
        self._overlay(waited != NONE, waiting, waiting, Kind.WAITING)
        here = computing != NONE
        rows = device[~transfer][computing[here]]
        phase = np.where(table.has(model.DEVICE)[rows], table.name[rows], gpu)
        self._overlay(here, table.name[rows], phase, Kind.COMPUTE)

    def _overlay(self, here: Flags, name: Ints | int, phase: Ints | int, kind: Kind) -> None:
        self.name[here], self.phase[here], self.kind[here] = name, phase, kind

    def _bound(self, table: Table, loops: Loops, host: Ints, device: Ints, steps: Steps) -> None:
        rows = np.concatenate([loops.steps, host, np.flatnonzero(loops.around)])
        # What a profiler caught before its first step and after its last is not start-up.
        rows = np.append(loops.steps, rows[~roles.imported(table)[rows]])
        self.start_ns = int(table.start[rows].min())
        stacks = table.having(model.STACK)
        launched = device[steps.of_trace[table.trace[device]] != NONE]
        rows = np.concatenate([rows, launched, stacks[loops.lane[stacks] != NONE]])
        self.end_ns = int(table.end[rows].max())

    def _periods(self, table: Table) -> tuple[_Layer, Ints]:
        """The interval of each step with the gap before it, and of start-up and shutdown."""
        rows, lane = self.step_rows, self.step_lane
        start, end, first = table.start[rows], table.end[rows], run_starts(lane)
        previous_end = np.where(first, self.start_ns, np.roll(end, 1))
        restarted = first | run_starts(table.process[rows])
        # Sampling and a profiler's schedule leave steps out, and their time is not a pause.
        number = ints(map(whole, table.values(rows, model.STEP)))
        skipped = (number - np.roll(number, 1) - 1).astype(np.float64)
        missing = (skipped > 0) & (start - previous_end >= skipped * np.median(end - start) / 2)
        last = np.roll(first, -1)
        parts: list[tuple[Ints, Ints, Ints | int, Ints | int]] = [
            (lane, np.where(restarted | missing, start, previous_end), end, self.step_index),
            (lane[restarted], previous_end[restarted], start[restarted], START_UP),
            (lane[last], end[last], self.end_ns, AFTER_LAST_STEP),
        ]
        columns = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
        lane, start, end, step = map(np.concatenate, columns)
        return _Layer(lane, start, end), step

    def _cut(self, layers: list[_Layer]) -> list[Ints]:
        """Makes the segments, and returns for each layer the interval that wins each segment."""
        lanes = np.concatenate([each.lane for each in layers for _ in range(2)])
        times = np.concatenate([time for each in layers for time in (each.start, each.end)])
        times = times.clip(self.start_ns, self.end_ns)
        place = grouped(lanes, times - self.start_ns)
        lane, time = np.zeros((2, int(place.max()) + 1), np.int64)
        lane[place], time[place] = lanes, times
        # The last moment of a lane gets a segment of no length, so that places index segments.
        self.lane, self.start = lane, time
        self.duration: Ints = np.where(np.roll(run_starts(lane), -1), 0, np.roll(time, -1) - time)
        sizes = [len(each.lane) for each in layers for _ in range(2)]
        edges = np.split(place, np.cumsum(sizes)[:-1])
        self.arrival_segment = edges[-4]  # Each entry of `waits` has one.
        return [
            topmost(low, high, np.arange(len(low)), len(lane))
            for low, high in zip(edges[::2], edges[1::2], strict=True)
        ]


def _device_work(table: Table, loops: Loops) -> tuple[Ints, Ints]:
    """The rows of kernels, or else of phases timed on the device, and each row's lane."""
    device = roles.on_device(table)
    if not device.any():
        device = table.has(model.DEVICE)
    lane = np.searchsorted(loops.ranks, table.rank).clip(max=len(loops.ranks) - 1)
    lane = np.where(loops.ranks[lane] == table.rank, lane, loops.lane)
    rows = np.flatnonzero(device & (lane != NONE))
    return rows[np.argsort(table.start[rows], kind="stable")], lane
