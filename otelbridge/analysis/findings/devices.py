"""Whether the GPU, its communication or the host limits a profile."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from otelbridge.analysis import phases, roles, thresholds
from otelbridge.analysis.arrays import NONE, Flags, covered
from otelbridge.analysis.critical_path import Paths
from otelbridge.analysis.figures import Finding
from otelbridge.analysis.findings import wording
from otelbridge.analysis.findings.wording import COSTLY, DESCRIPTIVE, Ranked
from otelbridge.analysis.table import Table
from otelbridge.words import duration, percent, quoted


def with_limit(table: Table, paths: Paths, found: list[Ranked]) -> list[Ranked]:
    """Adds the limit to the findings about steps, in place of those that only describe them."""
    kept = [r for r in found if r.tier != DESCRIPTIVE and r.finding.cause != phases.GPU_TRANSFER]
    return [*kept, *_limit(table, paths, DESCRIPTIVE if kept else COSTLY)]


def _limit(table: Table, paths: Paths, tier: int) -> Iterator[Ranked]:
    counted = np.isin(table.trace, paths.traces) & ~roles.bookkeeping(table)
    device = roles.on_device(table) & counted
    if not device.any():
        return
    ranks, rank = np.unique(table.rank, return_inverse=True)
    present = np.bincount(rank[device], minlength=len(ranks)) > 0

    def mean_ns(chosen: Flags) -> float:
        lengths = covered(rank[chosen], table.start[chosen], table.end[chosen], len(ranks))
        return float(lengths[present].mean())

    transfer = roles.communication(table)
    total, busy, computing = mean_ns(counted), mean_ns(device), mean_ns(device & ~transfer)
    if not total:
        return
    exposed, idle = busy - computing, total - busy
    state = f"busy for {percent(busy, total, 1)} of the profile"
    if exposed >= max(thresholds.COMMUNICATION_SHARE * total, idle):
        name = _longest(table, device & transfer)[0]
        text = (
            f"Communication is the limit: the GPU computes for {percent(computing, total)} of the"
            f" profile, and for {percent(exposed, total)} it only runs {quoted(name)} and its kin,"
            f" which includes waiting for other ranks. {wording.price(exposed, total)}"
        )
        tip = "Overlap it with compute, and compare all ranks' profiles for a late one."
        yield Ranked(Finding("bottleneck", text, name, cost_ns=int(exposed), advice=tip), tier)
    elif busy >= thresholds.GPU_BUSY * total:
        name, ns = _longest(table, device & ~transfer if computing else device)
        ns = min(ns / present.sum(), busy)
        text = (
            f"The GPU is the limit: it is {state}, and its largest kernel is {quoted(name)},"
            f" at {percent(ns, total)}."
        )
        tip = "Speed up the kernels: lower precision, fused operators or torch.compile."
        yield Ranked(Finding("bottleneck", text, name, advice=tip), DESCRIPTIVE)
    else:
        name = _host_cause(table, paths)
        text = (
            f"The host is the limit: the GPU is {state}, and idle for {duration(idle)}. The host's"
            f" largest part is {quoted(name)}. With no idle time the run would be"
            f" {percent(idle, total)} shorter."
        )
        tip = "Use larger batches, CUDA graphs or torch.compile, and fewer synchronising calls."
        found = Finding("bottleneck", text, name, cost_ns=int(idle), advice=tip)
        yield Ranked(found, tier)


def _longest(table: Table, chosen: Flags) -> tuple[str, float]:
    spent = np.bincount(table.name[chosen], table.duration[chosen] + 1e-3)
    return table.names[int(spent.argmax())], float(spent.max())


def _host_cause(table: Table, paths: Paths) -> str:
    elsewhere = np.append(roles.on_device(table) | roles.waiting(table), True)[paths.owner]
    owner, ns = paths.owner[~elsewhere], (paths.end - paths.start)[~elsewhere]
    # A step's own time is the time of code that the profiler did not see.
    untraced = len(table.names)
    name = np.where(table.named("ProfilerStep")[owner], untraced, table.name[owner])
    top = int(np.bincount(name, ns).argmax()) if len(owner) else NONE
    return [*table.names, phases.UNTRACED][top]
