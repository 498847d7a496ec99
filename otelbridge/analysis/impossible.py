"""Kernels whose times cannot be true, which GPU profilers now and then write."""

from __future__ import annotations

import numpy as np
from msgspec import structs

from otelbridge import model, words
from otelbridge.analysis import roles
from otelbridge.analysis.arrays import (
    NONE,
    Flags,
    Ints,
    greatest,
    least,
    nearest_ancestor,
    numbered,
)
from otelbridge.analysis.table import Table
from otelbridge.model import Span

_FAR_NS = 60 * 10**9  # No kernel of a profile runs this long before or after all of its host code.
_OVERRUN_NS = 10**5  # A stream's kernels may overlap briefly, as a launch can come early.


def set_aside(table: Table) -> tuple[list[Span] | None, list[str]]:
    """The spans that remain, or None if none was set aside, and the warnings."""
    device = roles.on_device(table)
    if not device.any():
        return None, []
    misplaced = _misplaced(table, device)
    reasons = {
        "with no time, or a time far from the rest of the profile": misplaced,
        "that ran over later ones on the same stream": _overrunning(table, device & ~misplaced),
    }
    warnings = [
        f"set aside {words.counted(int(flags.sum()), 'kernel')} {reason},"
        f" such as {words.quoted(table.spans[int(flags.argmax())].name)}"
        for reason, flags in reasons.items()
        if flags.any()
    ]
    if not warnings:
        return None, []
    dropped = np.logical_or.reduce(list(reasons.values()))
    above = np.append(nearest_ancestor(table.parent, ~dropped), NONE)[table.parent]
    spans = table.spans.copy()
    for row in np.flatnonzero(above != table.parent).tolist():
        parent_id = None if above[row] == NONE else spans[above[row]].span_id
        spans[row] = structs.replace(spans[row], parent_id=parent_id)
    return [spans[row] for row in np.flatnonzero(~dropped).tolist()], warnings


def _misplaced(table: Table, device: Flags) -> Flags:
    source_of, sources = numbered(repr(each.get(model.SOURCE_ID)) for each in table.resources)
    source, size = source_of[table.process], len(sources)
    host = ~device & ~roles.bookkeeping(table)
    first = least(source[host], table.start[host], size)[source]
    last = greatest(source[host], table.end[host], size)[source]
    known = first <= last
    first, last = first * known, last * known
    early = (table.start < first - _FAR_NS) | ((table.end < first) & (table.duration == 0))
    misplaced: Flags = device & known & (early | (table.end > last + _FAR_NS))
    return misplaced


def _overrunning(table: Table, device: Flags) -> Flags:
    """Flags kernels that outlast the next on their stream, unless one CUDA graph launched both."""
    rows: Ints = np.flatnonzero(device & (table.track != NONE) & (table.duration > 0))
    rows = rows[np.lexsort((-table.end[rows], table.start[rows], table.track[rows]))]
    this, following = rows[:-1], rows[1:]
    over = table.track[this] == table.track[following]
    over &= table.end[this] - table.end[following] > _OVERRUN_NS
    this, following = this[over], following[over]
    launches = zip(*(table.values(each, "correlation") for each in (this, following)), strict=True)
    separate = [first is not None and first != second for first, second in launches]
    return table.flags(this[np.array(separate, bool)])
