"""Spans that failed."""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import compress

import numpy as np

from otelbridge.analysis.arrays import NONE, Ints, ints
from otelbridge.analysis.figures import Error
from otelbridge.analysis.table import Table
from otelbridge.model import UNSET, Span

_END_OF_DATA = re.compile(r"Stop(Async)?Iteration\b")  # `next(loader)` inside a span raises it.


def failed(table: Table) -> Ints:
    spans = table.spans
    marked = compress(range(table.size), [span.status is not UNSET for span in spans])
    return ints(
        row
        for row in marked
        if spans[row].status.code == "error" and not _END_OF_DATA.match(message(spans[row]))
    )


def innermost(table: Table, rows: Ints) -> Ints:
    """Keeps the span where each exception began, and drops those that it passed through."""
    passed_on = {
        (parent, message(table.spans[row]))
        for row, parent in zip(rows.tolist(), table.parent[rows].tolist(), strict=True)
        if parent != NONE
    }
    return ints(row for row in rows.tolist() if (row, message(table.spans[row])) not in passed_on)


def by_message(table: Table, rows: Ints) -> list[Error]:
    """The errors grouped by span name and message, most frequent first."""
    rows = innermost(table, rows)
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row in rows[np.argsort(table.end[rows], kind="stable")].tolist():
        groups[table.spans[row].name, message(table.spans[row])].append(row)
    found = [Error(*key, len(same), table.trace_id(same[0])) for key, same in groups.items()]
    return sorted(found, key=lambda error: -error.count)


def message(span: Span) -> str:
    parts = (_exception(span, "type"), _exception(span, "message"))
    return span.status.message or ": ".join(filter(None, parts))


def traceback(span: Span) -> str | None:
    return _exception(span, "stacktrace")


def _exception(span: Span, part: str) -> str | None:
    found = (event.attributes.get(f"exception.{part}") for event in reversed(span.events))
    return next((str(each) for each in found if each), None)
