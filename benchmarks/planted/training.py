"""A DDP job on gloo. Sleeps stand in for a device's work, so that ranks need no core each."""

from __future__ import annotations

import gc
import io
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

import otelbridge
from benchmarks.planted.cases import STEPS, Case
from otelbridge import model
from otelbridge.integrations.torch import instrument_ddp

USUAL_SECONDS = {"data": 0.001, "forward": 0.012, "backward": 0.02, "optimizer": 0.004}


def wait_for_ever() -> None:
    threading.Event().wait()


class Rank:
    def __init__(self, case: Case, rank: int, probes: bool) -> None:
        self.case, self.rank, self.probes, self.step = case, rank, probes, 0
        self.timeline = otelbridge.Timeline("train")
        self.timeline.offset = case.options.get("skew", 0) * rank
        self.calls = 0

    def mark(self, name: str, **attributes: object):
        """A span that a probe would make."""
        return nullcontext() if self.probes else self.timeline.span(name, **attributes)

    def collective(self, name: str):
        self.calls += 1
        return self.mark(name, **{model.COLLECTIVE: name, model.COLLECTIVE_SEQUENCE: self.calls})

    def faults(self, place: str, step: int | None = None) -> list:
        step = self.step if step is None else step
        return [each for each in self.case.faults if each.hits(place, self.rank, step)]

    def work(self, place: str, step: int | None = None) -> None:
        if self.case.options.get("compute") and place in ("forward", "backward"):
            for _ in range(20):
                torch.ones(256, 256) @ torch.ones(256, 256)
        elif place in USUAL_SECONDS:
            time.sleep(USUAL_SECONDS[place])
        for fault in self.faults(place, step):
            if fault.action in ("sleep", "grow"):
                time.sleep(fault.seconds * (self.step / STEPS if fault.action == "grow" else 1))
            elif fault.action == "hang":
                wait_for_ever()
            elif fault.action == "raise":
                raise ValueError("the loss is not finite")
            elif fault.action == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            elif fault.action == "barrier":
                with self.collective("barrier"):
                    dist.barrier(self.other_group)
            elif fault.action == "reduce":
                with self.collective("all_reduce"):
                    dist.all_reduce(self.large)
            elif fault.action == "collect":
                until = time.monotonic() + fault.seconds
                while time.monotonic() < until:
                    with self.mark("gc"):
                        gc.collect()

    def train(self) -> float:
        options, this = self.case.options, self

        class Samples(torch.utils.data.Dataset):
            def __len__(self) -> int:
                return STEPS

            def __getitem__(self, index: int) -> torch.Tensor:
                in_worker = torch.utils.data.get_worker_info()
                with otelbridge.Timeline("worker").span("decode") if in_worker else nullcontext():
                    this.work("data", index)
                return torch.ones(8)

        class Network(torch.nn.Linear):
            def forward(self, batch: torch.Tensor) -> torch.Tensor:
                this.work("forward")
                result = super().forward(batch)
                result.register_hook(lambda _: this.work("backward"))
                return result

        class Optimizer(torch.optim.SGD):
            def step(self) -> None:
                this.work("optimizer")

        class SlowToSave:
            def __reduce__(self) -> tuple:
                this.work("checkpoint")
                return int, ()

        network = Network(8, 1)
        if options.get("buffers"):  # as BatchNorm has
            network.register_buffer("mean", torch.zeros(8))
        network = torch.nn.parallel.DistributedDataParallel(network)
        if options.get("collectives", True) and not self.probes:
            instrument_ddp(network)
        optimizer = Optimizer(network.parameters(), lr=0.1)
        self.large, self.other_group = torch.zeros(12_000_000), dist.new_group()
        loader = torch.utils.data.DataLoader(Samples(), num_workers=options.get("workers", 0))
        batches, fetch = iter(loader), options.get("fetch", "within")
        if options.get("stacks") and not self.probes:
            threading.Thread(target=self.watch, daemon=True).start()
        dist.barrier()

        began = time.monotonic()
        self.work("start")
        for self.step in range(STEPS):
            if fetch != "within":
                with self.mark("data") if fetch == "between" else nullcontext():
                    batch = next(batches)
            with nullcontext() if self.probes else self.timeline.step(self.step):
                if fetch == "within":
                    with self.mark("data"):
                        batch = next(batches)
                if options.get("gather"):
                    dist.all_gather_object([None] * self.case.ranks, len(batch))
                with self.mark("forward"):
                    loss = network(batch).sum()
                self.work("gc")
                with self.mark("backward"):
                    loss.backward()
                self.work("metrics")
                with self.mark("optimizer"):
                    optimizer.step()
            self.work("logging")
            if self.faults("eval"):
                with self.timeline.span("eval"):
                    self.work("eval")
            if self.faults("checkpoint"):
                with self.mark("checkpoint"):
                    torch.save(SlowToSave(), io.BytesIO())
        return time.monotonic() - began

    def watch(self) -> None:
        """Records the main thread's stack once steps have stopped, as the `stacks` probe does."""
        seen = None
        while seen != self.step:
            seen = self.step
            time.sleep(2.5)
        frame = sys._current_frames()[threading.main_thread().ident]
        stack = {model.STACK: "".join(traceback.format_stack(frame))}
        with otelbridge.Timeline("stacks").span("stacks", **stack):
            pass


def _rank(case: Case, rank: int, probes: bool) -> None:
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(case.ranks))
    host = f"node{rank if case.options.get('skew') else 0}"
    os.environ["OTEL_RESOURCE_ATTRIBUTES"] = f"host.name={host}"
    otelbridge.configure("trainer", trace_dir="traces", **({"probes": "auto"} if probes else {}))
    store = dist.FileStore("store", case.ranks)
    limit = timedelta(seconds=case.options.get("timeout", 60))
    dist.init_process_group("gloo", store=store, rank=rank, world_size=case.ranks, timeout=limit)
    Path(f"started-{rank}").touch()
    Path(f"seconds-{rank}").write_text(str(Rank(case, rank, probes).train()))


def run(case: Case, probes: bool) -> None:
    """Like torchrun, this ends the other ranks soon after one has failed."""
    torch.optim.SGD(
        torch.nn.Linear(1, 1).parameters()
    )  # Its imports are slow, so ranks share them.
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=_rank, args=(case, n, probes)) for n in range(case.ranks)]
    for each in ranks:
        each.start()
    while any(each.is_alive() for each in ranks):
        if any(each.exitcode for each in ranks):
            time.sleep(1)
            for each in ranks:
                each.terminate()
        time.sleep(0.1)
