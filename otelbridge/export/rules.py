"""Digests of a run's credentials and filters, by which a later run knows whose a backlog is.

They are stored on disk, so they are salted, slow to compute and short.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any
from urllib.parse import urlsplit

from otelbridge.config import Settings, otlp_option
from otelbridge.journal.spool import Rules

_DEPTH = 6


def rules_of(settings: Settings, redact: object = None) -> Rules:
    credentials = set()
    for destination in filter(None, (settings.traces, settings.metrics)):
        url = urlsplit(destination.url)
        credentials |= {url.netloc.rpartition("@")[0], url.query}
        credentials.add(otlp_option(destination, "CLIENT_CERTIFICATE"))
        credentials.update(map(str.strip, otlp_option(destination, "HEADERS").split(",")))
    salt = settings.traces.address if settings.traces else ""
    filters = "\n".join(_describe(redact, _DEPTH)) if redact else ""
    return Rules(_digest("\n".join(sorted(credentials - {""})), salt), _digest(filters, ""))


def _digest(secret: str, salt: str) -> str:
    if not secret:
        return ""
    from hashlib import pbkdf2_hmac  # This loads OpenSSL, so only those who need it pay for it.

    parts = (each.encode(errors="backslashreplace") for each in (secret, f"otelbridge {salt}"))
    return pbkdf2_hmac("sha256", next(parts), next(parts), 20_000, 8).hex()


def _describe(value: Any, depth: int) -> Iterator[str]:
    """What a function does, as far as its code and the values that it refers to can tell."""
    parts: list[Any] = []
    if value is None or isinstance(value, (str, bytes, int, float)):
        yield repr(value)
    elif depth == 0:
        return
    elif isinstance(value, CodeType):
        parts = [value.co_code, *value.co_names, *value.co_consts]
    elif isinstance(value, FunctionType):
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != type(cell)()]
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *used]
    elif isinstance(value, MethodType):
        parts = [value.__func__, _fields(value.__self__)]
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, (set, frozenset)):  # Their order differs from process to process.
        yield from sorted("".join(_describe(item, depth - 1)) for item in list(value)[:1000])
    elif isinstance(value, (list, tuple, dict)):
        parts = list(value.items() if isinstance(value, dict) else value)[:1000]
    else:
        yield type(value).__qualname__
        parts = [value.pattern] if type(value).__name__ == "Pattern" else []
        if callable(value) and depth == _DEPTH:
            parts = [type(value).__call__, _fields(value)]
    for part in parts:
        yield from _describe(part, depth - 1)


def _fields(instance: object) -> list[Any]:
    return list(getattr(instance, "__dict__", {}).values())


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]
