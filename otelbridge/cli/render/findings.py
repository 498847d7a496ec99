"""The few sentences that a report opens with, the most urgent first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from otelbridge.analysis.critical_path import NOTHING_RAN
from otelbridge.analysis.figures import Change, Report
from otelbridge.words import counted, duration, percent, process, shown

OCCASIONS = {"rank": "step", "branch": "merge"}
_WORTH_NAMING = 0.05  # of the mean trace's length, for each wait that a straggler caused


def findings(report: Report) -> list[str]:
    if not report.span_count:
        return ["The input holds no spans."]
    parts = (_changes, _open_spans, _stragglers, _critical_path, _overlap, _open_cards)
    return [sentence for part in parts for sentence in part(report)]


def _quoted(name: str) -> str:
    return f'"{shown(name, 48)}"'


def _changes(report: Report) -> Iterator[str]:
    if report.changes == []:
        yield "Nothing is more than 10% slower or faster than in the baseline."
    elif report.changes:
        yield _change(report.changes[0])


def _change(row: Change) -> str:
    name = _quoted(row.name)
    if row.change == "new":
        return f"{name} is not in the baseline, and takes {duration(row.self_change_ns)} in all."
    if row.change == "gone":
        return f"{name} took {duration(-row.self_change_ns)} in the baseline, and is gone."
    means = f"{duration(row.mean_ns)} a call, from {duration(row.baseline_mean_ns)}"
    return f"{name} is {row.change} than in the baseline: {means}."


def _open_spans(report: Report) -> Iterator[str]:
    innermost = [row for row in report.unfinished if row.innermost and row.card_id is None]
    if innermost:
        # In a hang, the process that is somewhere else than the rest is the one to look at.
        company = Counter(row.name for row in innermost)
        odd = min(innermost, key=lambda row: (company[row.name], row.start_ns))
        others = len(innermost) - 1
        more = f" It is one of {others + 1:,} unfinished spans." if others else ""
        yield f"{_quoted(odd.name)} has not finished in {process(odd.process, odd.rank, odd.pid)}.{more}"


def _open_cards(report: Report) -> Iterator[str]:
    stages = Counter(row.last_stage for row in report.unfinished if row.card_id is not None)
    for stage, count in stages.most_common(1):
        which = "" if count == stages.total() else f" of {count:,}"
        last = f"; the last stage{which} was {_quoted(stage)}" if stage else ""
        yield f"{counted(stages.total(), 'card')} did not finish{last}."


def _stragglers(report: Report) -> Iterator[str]:
    typical = sum(part.total_ns for part in report.critical_path) / max(report.trace_count, 1)
    for kind, occasion in OCCASIONS.items():
        rows = [row for row in report.stragglers if row.kind == kind]
        if not rows or (wait := rows[0].wait_ns / rows[0].count) < _WORTH_NAMING * typical:
            continue
        worst = rows[0]
        who = f"{kind} {shown(worst.id, 24)}"
        often = f"{worst.count:,} of {counted(worst.out_of, occasion)}"
        if len(rows) > 1 and worst.wait_ns < 2 * rows[1].wait_ns:
            yield f"No one {kind} is the straggler; the worst, {who}, is last in {often}."
            continue
        yield f"The straggler is {who}: last in {often}, by {duration(wait)} on average."
        if worst.slow_in:
            yield f"It loses the most time in {_quoted(worst.slow_in)}."


def _critical_path(report: Report) -> Iterator[str]:
    if not report.critical_path:
        return
    top = report.critical_path[0]
    total = sum(part.total_ns for part in report.critical_path)
    share = f"{percent(top.total_ns, total)} of the critical path"
    waiting = sum(part.total_ns for part in report.critical_path if part.waiting)
    if top.name == NOTHING_RAN:
        yield f"{share} is waiting, between spans."
    elif top.waiting:
        yield f"{share} is waiting, in {_quoted(top.name)}."
    else:
        rest = f", and {percent(waiting, total)} is waiting" if waiting * 20 > total else ""
        yield f"{share} is {_quoted(top.name)}{rest}."


def _overlap(report: Report) -> Iterator[str]:
    if report.overlap:
        worst = max(report.overlap, key=lambda row: row.exposed_ns)
        hidden = percent(worst.overlapped_ns, worst.communication_ns)
        exposed = f"{duration(worst.exposed_ns)} is exposed"
        yield f"Compute hides {hidden} of communication on rank {worst.rank}; {exposed}."
