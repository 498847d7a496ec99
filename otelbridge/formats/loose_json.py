"""Parses JSON that is cut short, or has NaN, raw control characters or bad escapes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

# Decoding a bad record can raise these. msgspec's and Unicode errors are ValueErrors.
BAD_RECORD = (ValueError, msgspec.DecodeError, ArithmeticError, RecursionError)
WRONG_SHAPE = (*BAD_RECORD, TypeError, AttributeError)  # Using a bad record can raise these.

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_ESCAPE_OR_STRAY = re.compile(
    r"""(\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w  # a surrogate pair
        |\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|\\["\\/bfnrt])|\\""",
    re.VERBOSE,
)
_scan = json.JSONDecoder(strict=False).raw_decode


class BrokenJson(ValueError):
    def __init__(self, why: str, at: int) -> None:
        super().__init__(why)
        self.at = at


def loads(data: bytes, parse_float: Callable[[str], Any] = float) -> Any:
    """Decodes one value. A backslash that starts no valid escape stands for itself."""
    text = _ESCAPE_OR_STRAY.sub(lambda match: match[1] or r"\\", data.decode(errors="replace"))
    return json.loads(text, strict=False, parse_float=parse_float)


def value_end(data: bytes, start: int, opening: bytes = b"") -> int:
    """Where the value at `start` ends, or the one that `opening` begins and `start` continues.

    The work is in proportion to its size, not to `data`'s.
    """
    size, origin = 1024, start - len(opening)
    while True:
        # Latin-1 gives one character for each byte, so that offsets carry over.
        window = _ESCAPE.sub(b"__", opening + data[start : start + size]).decode("latin-1")
        try:
            return origin + _scan(window)[1]
        except json.JSONDecodeError as error:
            ran_out = error.msg.startswith("Unterminated") or error.pos > len(window) - 10
            if not ran_out:
                raise BrokenJson("not valid JSON", origin + error.pos) from None
            if start + size >= len(data):
                raise BrokenJson("cut short", origin + error.pos) from None
        except RecursionError:
            raise BrokenJson("nested too deeply", start) from None
        except ValueError:
            raise BrokenJson("a number is too long", start) from None
        size *= 8


def member(data: bytes, key: str) -> Any:
    """The value of the first member named `key`, or None, whatever the state of the rest."""
    match = re.search(rb'"%b"\s*:\s*' % key.encode(), data)
    try:
        return match and loads(data[match.end() : value_end(data, match.end())])
    except BAD_RECORD:
        return None


def skip(pattern: re.Pattern[bytes], data: bytes, at: int) -> int:
    match = pattern.match(data, at)
    return match.end() if match else at
