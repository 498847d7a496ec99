"""Pure functions from spans to figures and findings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from otelbridge import model
from otelbridge.analysis import (
    barriers,
    changes,
    clocks,
    critical_path,
    errors,
    findings,
    foreground,
    impossible,
    launches,
    overlap,
    phases,
    requests,
    roles,
    stragglers,
    sync_points,
    timings,
    unfinished,
    wall,
)
from otelbridge.analysis.causes import Causes
from otelbridge.analysis.figures import Report, Typical
from otelbridge.analysis.findings import devices, notes, regression, stops
from otelbridge.analysis.findings import steps as step_findings
from otelbridge.analysis.findings.wording import Ranked
from otelbridge.analysis.requests import Requests
from otelbridge.analysis.step_costs import StepCosts
from otelbridge.analysis.table import Table
from otelbridge.analysis.timeline import Timeline
from otelbridge.model import Span

_SLOWEST = 10


class Analysis(NamedTuple):
    """A report, and the detail that its pictures are drawn from."""

    report: Report
    table: Table
    paths: critical_path.Paths
    lateness: stragglers.Lateness
    costs: StepCosts | None  # It is None for a run without steps.
    warnings: list[str]  # They describe the spans that were set aside.


def analyse(
    spans: Iterable[Span],
    baseline: Iterable[Span] | None = None,
    *,
    run: str | None = None,
    by: str | None = None,
    read_at_ns: int | None = None,
) -> Analysis:
    """A span that is still open after `read_at_ns`, when reading began, is in a live process."""
    before = None if baseline is None else analyse(baseline)
    table, run_id, said, warnings = _chosen(spans, run)
    steps = sync_points.steps(table)
    offsets = clocks.correct(table, steps)
    self_ns, failed = timings.self_times(table), errors.failed(table)
    points = sync_points.of_ranks(table, steps, sync_points.of_collectives(table, steps))
    found: list[Ranked] = []

    costs = between = loops = None
    all_points = points
    if len(steps.rows):
        kinds = phases.kinds(table)
        loops = foreground.find(table, steps, kinds)
        unrecorded = barriers.find(table, steps, loops)
        between = barriers.followed(foreground.between_steps(table, loops), unrecorded)
        all_points = barriers.among(points, unrecorded)
        costs = StepCosts(table, Timeline(table, steps, loops, kinds, points, unrecorded))
        found += findings.of_steps(costs)
    causes = Causes(table, points, between)
    paths = critical_path.find(table, causes, between)
    late, lateness = stragglers.among_ranks(table, steps, all_points, self_ns)
    late += stragglers.among_branches(table, self_ns)
    report = Report(
        span_count=table.size,
        trace_count=len(paths.traces),
        spans=timings.by_name(table, self_ns),
        critical_path=critical_path.by_name(table, paths),
        stragglers=sorted(late, key=lambda row: -row.wait_ns),
        overlap=overlap.by_rank(table),
        unfinished=unfinished.find(table),
        wall=wall.of_training(costs) if costs else wall.of_paths(table, paths),
        errors=errors.by_message(table, failed),
        by=by,
        run=run_id,
        clock_offsets=offsets,
    )
    if len(roots := requests.roots(table, paths)):
        served = Requests(table, roots, causes, paths, self_ns, by)
        found += findings.of_requests(served, failed)
        report.slowest = served.slowest(_SLOWEST)
        report.groups = served.groups(failed) if by else []
        report.typical = Typical("request", len(roots), int(np.median(served.duration)))
    if loops or not len(roots):
        found += stops.find(table, loops, costs, failed, read_at_ns)
    if costs and len(costs.steady):
        report.slowest = step_findings.slowest(costs, _SLOWEST)
        report.typical = Typical("step", costs.count, round(costs.typical_ns))
    if roles.on_device(table).any():
        found = devices.with_limit(table, paths, found)
    if before is not None:
        found += _compare(report, costs, before)

    report.findings = findings.in_order(found)
    open_rows = table.having(model.UNFINISHED).tolist()
    live = read_at_ns is not None and any(table.spans[r].end_ns >= read_at_ns for r in open_rows)
    report.notes = [*notes.find(report, table, live), *said]
    return Analysis(report, table, paths, lateness, costs, warnings)


def of_run(spans: Iterable[Span], run: str | None) -> tuple[Table, str | None, list[str]]:
    """The spans of the chosen launches, the launch's id, and a note about the choice."""
    table = Table(spans)
    processes, run_id, said = launches.choose(table, run)
    if processes is not None:
        rows = np.flatnonzero(np.isin(table.process, processes))
        table = Table(table.spans[row] for row in rows.tolist())
    return table, run_id, said


def _chosen(
    spans: Iterable[Span], run: str | None
) -> tuple[Table, str | None, list[str], list[str]]:
    table, run_id, said = of_run(spans, run)
    possible, warnings = impossible.set_aside(table)
    return table if possible is None else Table(possible), run_id, said, warnings


def _compare(report: Report, costs: StepCosts | None, before: Analysis) -> Iterable[Ranked]:
    report.changes = changes.between(before.report, report)
    now, then = report.typical, before.report.typical
    if now and then and now.of == then.of:
        now.baseline_ns = then.duration_ns
    return regression.find(report, costs, before.costs)
