"""Lightning: a Trainer's steps, for a job that `otelbridge run` does not start."""

from __future__ import annotations

import sys
from typing import Any

from otelbridge.integrations._common import require, start_probe

# The two packages have separate classes, and a trainer refuses the other one's callbacks.
if "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules:
    from pytorch_lightning import Callback
else:
    require("lightning")
    from lightning.pytorch import Callback

__all__ = ["TracingCallback"]


class TracingCallback(Callback):  # type: ignore[misc]
    """Turns the `lightning` probe on in each rank. A callback alone cannot see the fetch."""

    def setup(self, *arguments: Any, **keywords: Any) -> None:
        start_probe("lightning", needs_bridge=True)
