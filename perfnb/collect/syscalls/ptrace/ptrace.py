"""The ptrace calls that the helper needs, through ctypes."""

from __future__ import annotations

import ctypes
import os
import struct

DETACH, SYSCALL, GET_EVENT_MESSAGE = 17, 24, 0x4201
SEIZE, INTERRUPT, LISTEN, GET_SYSCALL_INFO = 0x4206, 0x4207, 0x4208, 0x420E
EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_STOP = 1, 2, 3, 4, 128
ENTRY, EXIT = 1, 2
SIGTRAP = 5
SYSCALL_STOP = SIGTRAP | 0x80
WAIT_ALL = 0x40000000
AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# TRACESYSGOOD, and an event for each of fork, vfork, clone and exec. EXITKILL is left out on
# purpose: when the helper dies, Linux lets its tracees go.
OPTIONS = 0x1F
_PR_SET_PDEATHSIG = 1

_libc = ctypes.PyDLL(None, use_errno=True)
call = _libc.ptrace
call.argtypes = [ctypes.c_long] * 4
call.restype = ctypes.c_long
quick_call = ctypes.PyDLL(None).ptrace
"""A cheaper ptrace call for use at every stop. It takes small integers and buffers, and keeps no errno."""

# struct ptrace_syscall_info: op, arch, two pointers, then the number and arguments or the result.
INFO_SIZE = 88
info = ctypes.create_string_buffer(INFO_SIZE)
INFO_ADDRESS = ctypes.addressof(info)
INFO_BYTES = memoryview(info).cast("B")
unpack_entry = struct.Struct("4xI16xq6q").unpack_from
unpack_exit = struct.Struct("24xq?").unpack_from


def checked(request: int, tid: int, address: int = 0, data: int = 0) -> None:
    if call(request, tid, address, data) < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


def seize(tid: int) -> None:
    """Attach to a thread and ask it to stop."""
    checked(SEIZE, tid, 0, OPTIONS)
    call(INTERRUPT, tid, 0, 0)


def event_message(tid: int) -> int:
    message = ctypes.c_ulong()
    call(GET_EVENT_MESSAGE, tid, 0, ctypes.addressof(message))
    return message.value


def die_with_parent() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(9), 0, 0, 0)
