"""The optional C accelerator. It takes the common cases, and leaves the rest to the Python core."""

from __future__ import annotations

import importlib
import os
from typing import Any

SWITCH = "OTELBRIDGE_PURE_PYTHON"


def _load() -> tuple[Any, str]:
    if os.environ.get(SWITCH, "").strip().lower() not in ("", "0", "false"):
        return None, f"python ({SWITCH} is set)"
    try:
        return importlib.import_module("otelbridge.native._accelerator"), "native"
    except ModuleNotFoundError:
        return None, "python (the accelerator was not built; reinstall with a C compiler)"
    except ImportError as error:
        return None, f"python (the accelerator does not load: {error})"


accelerator, core_in_use = _load()
