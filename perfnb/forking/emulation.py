"""Answering the calls that are harmless or not according to a path, which a seccomp filter cannot read.

The filter stops such a call and raises SIGSYS. The handler gives the answer that Linux would have given,
if that takes no change to the world. Otherwise it has the copy killed.
"""

import ctypes
import errno
import os
import platform
import signal
import stat
import struct
import sys
from typing import Any

from perfnb.forking import libc

if sys.platform == "linux":
    import fcntl
    import resource

# Where a signal's context holds the registers, in words: the first three arguments, and the result.
_REGISTERS = {"x86_64": ((13, 14, 17), 18), "aarch64": ((23, 24, 25), 23)}
_SA_SIGINFO, _SYSCALL_OFFSET, _AT_FDCWD = 4, 24, -100
_NAME_CACHE = (b"/var/run/nscd/socket", b"/run/nscd/socket")
_RESERVED_COUNT = 64


class Emulator:
    """Handles SIGSYS from construction on. It must be kept alive."""

    def __init__(self) -> None:
        top = min(1024, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        self.reserved = range(top - min(_RESERVED_COUNT, top // 8), top)
        """Descriptors for files that were asked for read-write. The filter must refuse writes to them."""
        self._null = os.open(os.devnull, os.O_RDWR)
        kind = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_long))
        self._callback = kind(self._handle)
        action = struct.pack(
            "P128siP", ctypes.cast(self._callback, ctypes.c_void_p).value, b"", _SA_SIGINFO, 0
        )
        libc.library().sigaction(signal.SIGSYS, action, None)

    def _handle(self, _: int, info: int, context: Any) -> None:
        answer = None
        try:
            arguments, result = _REGISTERS[platform.machine()]
            name = libc.syscall_names()[ctypes.c_int.from_address(info + _SYSCALL_OFFSET).value]
            answer = self._answer(name, *(context[index] for index in arguments))
            context[result] = answer or 0
        finally:
            if answer is None:
                libc.syscall("sync")  # any call that the filter forbids

    def _answer(self, name: str, first: int, second: int, third: int) -> int | None:
        if name == "connect":  # without the cache, glibc looks a name up itself
            address = ctypes.string_at(second, ctypes.c_uint(third).value)[2:].partition(b"\0")[0]
            return -errno.ENOENT if address in _NAME_CACHE else None
        if name == "fchown":  # as root, SQLite gives a journal the owner that it has already
            status = os.fstat(ctypes.c_int(first).value)
            return 0 if (status.st_uid, status.st_gid) == (second, third) else None
        folder, pointer, flags = (first, second, third) if name.endswith("at") else (_AT_FDCWD, first, second)
        folder, path = ctypes.c_int(folder).value, ctypes.string_at(pointer)
        opens, makes_folder = name.startswith("open"), name.startswith("mkdir")
        try:
            status = os.stat(path, dir_fd=folder, follow_symlinks=opens)
        except OSError as error:
            creates = makes_folder or (opens and flags & os.O_CREAT)
            return None if creates or not error.errno else -error.errno
        if makes_folder or (opens and flags & os.O_CREAT and flags & os.O_EXCL):
            return -errno.EEXIST
        return self._open(folder, path, flags, status) if opens else None

    def _open(self, folder: int, path: bytes, flags: int, status: os.stat_result) -> int | None:
        duplicate = fcntl.F_DUPFD_CLOEXEC if flags & os.O_CLOEXEC else fcntl.F_DUPFD
        if os.path.samestat(status, os.fstat(self._null)):
            return fcntl.fcntl(self._null, duplicate, 0)
        # As SQLite opens a database, even only to read it.
        keeps_content = flags & (os.O_ACCMODE | os.O_TRUNC) == os.O_RDWR and stat.S_ISREG(status.st_mode)
        if not keeps_content or not os.access(path, os.W_OK, dir_fd=folder):
            return None
        with open(os.open(path, os.O_RDONLY, dir_fd=folder), "rb", buffering=0) as file:
            fd = fcntl.fcntl(file, duplicate, self.reserved.start)
        return fd if fd in self.reserved else None
