"""The Linux calls that Python's standard library lacks, or lacks where it was built for an old C library."""

import ctypes
import os
import platform
from functools import cache
from typing import Any

from perfnb.model.syscall_names import syscall_table

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_GET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 37, 38
_MFD_CLOEXEC = 1


@cache
def syscall_names() -> dict[int, str]:
    return syscall_table(platform.machine())


@cache
def syscall_numbers() -> dict[str, int]:
    return {name: number for number, name in syscall_names().items()}


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


@cache
def _entry() -> Any:
    entry = library().syscall
    entry.argtypes, entry.restype = [ctypes.c_long] * 7, ctypes.c_long
    return entry


def syscall(name: str, *arguments: int) -> int:
    """Make a call whose arguments are numbers and addresses. Raises ``OSError``."""
    result: int = _entry()(syscall_numbers()[name], *arguments, *[0] * (6 - len(arguments)))
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def memory_file(name: str) -> int:
    """The descriptor of a new file in memory. conda-forge's builds have no ``os.memfd_create``."""
    text = ctypes.create_string_buffer(name.encode())
    return syscall("memfd_create", ctypes.addressof(text), _MFD_CLOEXEC)


def read_proc(path: str) -> bytes:
    """A file under /proc, which is empty once its process or thread has gone."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def thread_ids(pid: int | str = "self") -> list[int]:
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []
