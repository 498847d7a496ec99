"""Small utilities that go with the recorders."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

__all__ = ["find_free_port", "get_batchsize", "get_filesystem", "override"]

_Method = TypeVar("_Method", bound=Callable[..., Any])


def get_batchsize(input: Any) -> int:
    """The first dimension of the first tensor or array in nested lists and dicts."""
    waiting = [input]
    while waiting:
        item = waiting.pop()
        if len(getattr(item, "shape", ())):
            return int(item.shape[0])
        if isinstance(item, (Mapping, list, tuple)):
            waiting += reversed(list(item.values() if isinstance(item, Mapping) else item))
    raise ValueError(f"found no tensor or array in this {type(input).__name__}")


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def get_filesystem(filepath: str | os.PathLike[str]) -> Any:
    """The fsspec filesystem for a path or URL."""
    try:
        from fsspec.core import url_to_fs
    except ImportError:
        raise ImportError("get_filesystem needs fsspec: install otelbridge[fsspec]") from None
    return url_to_fs(os.fspath(filepath))[0]


def override(interface_class: type) -> Callable[[_Method], _Method]:
    """A decorator that checks that `interface_class` has a method of the same name."""

    def check(method: _Method) -> _Method:
        if not hasattr(interface_class, method.__name__):
            raise AssertionError(f"{interface_class.__name__} has no {method.__name__} to override")
        return method

    return check
