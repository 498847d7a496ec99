"""What a span is, as far as its name, category and attributes tell."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from otelbridge import cards, model
from otelbridge.analysis.arrays import NONE, Flags, Ints, ints
from otelbridge.analysis.table import Edges, Table, whole

_NCCL_KERNEL = r"nccl\w*Kernel"
_TRANSFER_KERNEL = (
    r"(?i).{0,200}?(nccl|rccl|msccl|oneccl|hccl|nvshmem|deep_ep::|cross_device_reduce"
    r"|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all)"
)
_FUSED_WITH_COMPUTE = r"(?i).{0,200}?(gemm|matmul)"
_COLLECTIVE_CALL = (
    r"(?i)((torch\.)?dist(ributed)?\.)?"
    r"(all[_-]?(reduce|gather)|reduce[_-]?scatter|all[_-]?to[_-]?all|barrier)$"
)
_SYNCHRONIZE = r"(cuda|hip|cu)[A-Z]\w*Synchronize$"
_COPY_CALL = r"(cuda|hip|cu)Memcpy"
_RUNTIME = "(cuda_runtime|cuda_driver|Runtime)$"
# TensorFlow's and JAX's profiler draws these lanes from the events of the others.
_SUMMARY_LANE = (
    r"(Steps|XLA Modules|XLA TraceMe|Source code|Launch Stats"
    r"|(TensorFlow|Framework) (Name Scope|Ops))( \d+)?$"
)
_IDLE = r"(?i)[(<\[]?idle[)>\]]?$"


def on_device(table: Table) -> Flags:
    return table.in_category(r"(?i)(kernel|(gpu_)?mem(cpy|set))$")


def communication(table: Table) -> Flags:
    device = on_device(table)
    if not device.any():
        return device
    return device & table.named(_TRANSFER_KERNEL) & ~table.named(_FUSED_WITH_COMPUTE)


def compute(table: Table) -> Flags:
    kernel = table.in_category(r"(?i)kernel$")
    return kernel & ~communication(table) & ~table.named("Memcpy|Memset|dma")


def from_file(table: Table) -> Flags:
    flags: Flags = np.array([model.SOURCE_ID in each for each in table.resources], bool)[
        table.process
    ]
    return flags


def imported(table: Table) -> Flags:
    """Spans from another tool's profile, read from its file or taken in while the job ran."""
    return from_file(table) | table.in_category(".")


def unlinked_launches(table: Table) -> Edges:
    """Edges from kernels to the calls that launched them, for a profile without flows."""
    return _launches(table, on_device(table) & ~table.flags(table.after.source))


def _launches(table: Table, chosen: Flags) -> Edges:
    kernels = np.flatnonzero(chosen)
    if not len(kernels):
        return Edges(kernels, kernels)

    def keys(rows: Ints) -> Iterator[tuple[int, int]]:
        numbers = map(whole, table.values(rows, "correlation"))
        return zip(table.rank[rows].tolist(), numbers, strict=True)

    calls = np.flatnonzero(table.in_category(_RUNTIME))
    launches = {
        key: row for key, row in zip(keys(calls), calls.tolist(), strict=True) if key[1] != NONE
    }
    launch = ints(launches.get(key, NONE) for key in keys(kernels))
    return Edges(kernels[launch != NONE], launch[launch != NONE])


def profiler_session(table: Table) -> Flags:
    return table.in_category("Trace$") & table.named("PyTorch Profiler")


def bookkeeping(table: Table) -> Flags:
    """Spans that repeat the time of others, or that say that nothing ran."""
    summary = (table.on_track(_SUMMARY_LANE) | table.named(_IDLE)) & ~table.has(model.STEP)
    if summary.any():
        summary &= imported(table)
    mirror = table.in_category("(gpu_user_annotation|cuda_sync)$") | table.has(model.DEVICE)
    return profiler_session(table) | mirror | summary | table.has(model.STACK)


def collective(table: Table) -> Flags:
    known = table.named(_NCCL_KERNEL + r"|(gloo|nccl):") | table.has(model.COLLECTIVE)
    by_hand = table.named(_COLLECTIVE_CALL) & ~table.in_category(".")
    around = table.parent[known]
    by_hand[around[around != NONE]] = False
    return (known | by_hand) & ~bookkeeping(table)


def backward_op(table: Table) -> Flags:
    return table.named("autograd::engine::evaluate_function")


def awaits_device(table: Table) -> Flags:
    """Calls that synchronise, and copies that returned only when the device had made them."""
    awaits, copying = table.named(_SYNCHRONIZE), table.named(_COPY_CALL)
    if copying.any():
        copy, call = _launches(table, on_device(table) & table.named("(?i)memcpy|copy"))
        awaits[call[copying[call] & (table.end[copy] <= table.end[call])]] = True
    return awaits


def waiting(table: Table) -> Flags:
    """Spans whose own time is spent waiting."""
    return table.has(cards.STRAGGLER) | queue(table) | awaits_device(table)


def queue(table: Table) -> Flags:
    stages: Flags = np.fromiter(map(_is_queue_stage, table.names), bool)[table.name]
    return stages


def _is_queue_stage(name: str) -> bool:
    """Whether this stage of a time card lies in a queue, or between two pieces of work."""
    earlier, arrow, later = name.lower().partition(" -> ")
    if not arrow or earlier.endswith("_start"):
        return False
    if earlier.endswith(("_finish", "_end")) or later.endswith("_start"):
        return True
    return "enqueue" in earlier or earlier == "queued" or "dequeue" in later
