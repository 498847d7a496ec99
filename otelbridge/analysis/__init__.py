"""Pure functions from spans to figures."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from otelbridge.analysis import (
    changes,
    critical_path,
    sync_points,
    overlap,
    stragglers,
    timings,
    unfinished,
)
from otelbridge.analysis.figures import Report
from otelbridge.analysis.table import Table
from otelbridge.model import Span


class Analysis(NamedTuple):
    """A report, and the detail that its pictures are drawn from."""

    report: Report
    table: Table
    paths: critical_path.Paths
    lateness: stragglers.Lateness


def analyse(spans: Iterable[Span], baseline: Iterable[Span] | None = None) -> Analysis:
    before = None if baseline is None else analyse(baseline).report
    table = Table(spans)
    self_ns = timings.self_times(table)
    steps = sync_points.steps(table)
    collectives = sync_points.of_ranks(table, steps)
    paths = critical_path.find(table, collectives)
    late, lateness = stragglers.among_ranks(table, steps, collectives, self_ns)
    late += stragglers.among_branches(table, self_ns)
    report = Report(
        span_count=table.size,
        trace_count=len(paths.traces),
        spans=timings.by_name(table, self_ns),
        critical_path=critical_path.by_name(table, paths),
        stragglers=sorted(late, key=lambda row: -row.wait_ns),
        overlap=overlap.by_rank(table),
        unfinished=unfinished.find(table),
    )
    if before is not None:
        report.changes = changes.between(before, report)
    return Analysis(report, table, paths, lateness)
