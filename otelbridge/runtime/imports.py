"""Runs our code after the job has imported a module. We never import a framework on its behalf."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from otelbridge.interrupts import reraise_if_from_signal
from otelbridge.notices import warn_once


def after_import(name: str, callback: Callable[[], object]) -> None:
    """Calls `callback` once `name` has been imported, which may be now."""
    if name in sys.modules:
        _call(name, callback)
    else:
        sys.meta_path.insert(0, _Watcher(name, callback))


def _call(name: str, callback: Callable[[], object]) -> None:
    try:
        callback()
    except Exception as error:
        reraise_if_from_signal(error)
        warn_once(("import", name), "cannot work with this version of %s: %r", name, error)


class _Watcher:
    """A finder that finds what the others do, and stands in for its loader until it has run."""

    def __init__(self, name: str, callback: Callable[[], object]) -> None:
        self._name, self._callback = name, callback
        self._is_finding = False
        self._loader: Any = None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = find_spec(name)
        finally:
            self._is_finding = False
        if spec is not None and spec.loader is not None:
            self._loader, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._name = ""  # Removing it from `sys.meta_path` could make another thread skip a finder.
        _call(module.__name__, self._callback)
