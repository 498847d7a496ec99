"""PyTorch: the profiler's operators and DDP's all-reduce, under the step that ran them."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from otelbridge.core.active_span import ActiveSpan
from otelbridge.core.context import current_context
from otelbridge.core.state import SPANS
from otelbridge.core.track import innermost
from otelbridge.integrations._common import export, require
from otelbridge.model import COLLECTIVE
from otelbridge.notices import log, warn_once
from otelbridge.recorders import steps
from otelbridge.recorders.timeline import Timeline

require("torch")

__all__ = ["instrument_ddp", "trace_handler"]


def trace_handler(dir_name: str | os.PathLike[str] | None = None) -> Callable[[Any], None]:
    """For `torch.profiler.profile(on_trace_ready=...)`: exports operators and kernels as spans.

    A profile can be saved only once, so pass `dir_name` to keep PyTorch's own file too.
    """
    from otelbridge.formats.chrome.decode import chrome_spans
    from otelbridge.integrations._profile import placed_under_steps

    if dir_name is not None:
        os.makedirs(dir_name, exist_ok=True)

    def handle(profiler: Any) -> None:
        if not SPANS.live:
            warn_once("profile", "trace_handler() exports nothing until configure() is called")
            if dir_name is None:
                return
        try:
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(dir_name or scratch, f"{os.getpid()}.{time.time_ns()}.pt.trace.json")
                profiler.export_chrome_trace(str(path))
                export(placed_under_steps(chrome_spans(path.read_bytes())))
        except Exception as error:
            log.warning("otelbridge: one profile was not exported: %r", error)

    return handle


def instrument_ddp(model: Any, hook: Callable[..., Any] | None = None, state: Any = None) -> None:
    """Makes the all-reduce of each of a DistributedDataParallel's gradient buckets a span.

    DDP takes only one communication hook, so pass yours here, with its `state`.
    """
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    if not hasattr(model, "register_comm_hook"):
        raise TypeError(f"model is a {type(model).__name__}; use a DistributedDataParallel")
    reduce = hook or allreduce_hook
    track = Timeline("all_reduce", keep=0)

    def traced_hook(state: Any, bucket: Any) -> Any:
        if not SPANS.live:
            return reduce(state, bucket)
        span = _begin_all_reduce(track, bucket)

        def finish(future: Any) -> Any:
            with _ended_by_error(span):
                gradients = future.value()
            span.end()
            return gradients

        with _ended_by_error(span):
            return reduce(state, bucket).then(finish)

    traced_hook.__annotations__ = {}  # DDP compares them with its own types, and ours are strings
    model.register_comm_hook(model.process_group if hook is None else state, traced_hook)


def _begin_all_reduce(track: Timeline, bucket: Any) -> ActiveSpan:
    attributes = {COLLECTIVE: "all_reduce", "bucket": bucket.index()}
    span = track.span("all_reduce", **attributes, bytes=bucket.buffer().nbytes)
    context = current_context()
    # On a GPU, hooks run on autograd's thread, whose context does not hold the step.
    if step := steps.running():
        parent, track.offset = step.span, step.offset
    else:
        parent = innermost(context, None, "all_reduce")
    span._begin(parent)  # It is not made current, as the backward pass goes on beside it.
    return span


@contextmanager
def _ended_by_error(span: ActiveSpan) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        span.__exit__(type(error), error, error.__traceback__)
        raise
