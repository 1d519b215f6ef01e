"""Using the small files under /proc without releasing the GIL.

Each release lets another thread take it, and getting it back costs far more than such a call.
"""

import ctypes
import errno
import os
import sys
from collections.abc import Sized
from functools import cache
from typing import Any

_Buffer = ctypes.c_char * 2**13


def read(path: str) -> bytes:
    """The start of ``/proc/PATH``. Raises ``OSError``."""
    buffer = _Buffer()
    return bytes(memoryview(buffer)[: _transfer(path, os.O_RDONLY, buffer)])


def write(path: str, data: bytes) -> None:
    """Raises ``OSError``."""
    _transfer(path, os.O_WRONLY, data)


def _transfer(path: str, access: int, data: Sized) -> int:
    if sys.platform != "linux":
        raise FileNotFoundError(errno.ENOENT, "only Linux has it", f"/proc/{path}")
    libc, files = _libc(), list[int]()
    # An interrupt can come after any call. So the descriptor is stored within one, and closed without one.
    closing = map(libc.close, files)
    try:
        files.extend(map(libc.open, [f"/proc/{path}".encode()], [access | os.O_CLOEXEC]))
        move = libc.write if access == os.O_WRONLY else libc.read
        if files[0] < 0 or (count := move(files[0], data, len(data))) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), f"/proc/{path}")
        return int(count)
    finally:
        _ = [*closing]


@cache
def _libc() -> Any:
    library = ctypes.PyDLL(None, use_errno=True)
    library.read.argtypes = library.write.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t
    return library
