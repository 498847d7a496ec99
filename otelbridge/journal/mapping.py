"""Maps a file without keeping a descriptor.

Daemons and Celery close every descriptor, and then open files of their own under the same numbers.
So we hold none. Before Python 3.13, `mmap.mmap` always keeps a copy of the one that it is given.
"""

from __future__ import annotations

import mmap
import os
import sys
from functools import cache
from typing import Any

_MAP_FIXED = 0x10  # This is its value on Linux, macOS and the BSDs.


def map_file(descriptor: int, size: int) -> mmap.mmap:
    """The mapping keeps the open file alive, and with it any `flock` on it."""
    if sys.platform == "win32":
        return mmap.mmap(descriptor, size)
    import ctypes

    # The file is mapped over anonymous memory, which Python then owns and unmaps as usual.
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
    if _libc_mmap()(address, size, access, flags, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapping


@cache
def _libc_mmap() -> Any:
    from ctypes import PyDLL, c_int, c_long, c_size_t, c_void_p

    function = PyDLL(None, use_errno=True).mmap
    function.restype = c_void_p
    function.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_long
    return function
