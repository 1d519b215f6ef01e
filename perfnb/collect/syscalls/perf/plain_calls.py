"""The calls that can be judged from their registers alone, and so need no stop."""

from __future__ import annotations

import errno

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# None of these opens or closes a descriptor, or has an effect that depends on what it points to.
# The commonest come first, as Linux tries them in this order.
_PLAIN = """
    read write getppid getpid pread64 pwrite64 lseek futex recvfrom sendto fstat mmap munmap readv writev
    preadv pwritev preadv2 pwritev2 getdents64 getrandom sched_yield brk madvise mprotect mremap ioctl
    poll ppoll select pselect6 epoll_wait epoll_pwait epoll_ctl clock_gettime gettimeofday nanosleep
    clock_nanosleep gettid getuid geteuid getgid getegid getpgid getpgrp getcwd getrusage times uname
    sysinfo fsync fdatasync fadvise64 sendfile copy_file_range ftruncate flock getsockopt setsockopt
    getsockname getpeername
"""
PLAIN = tuple(_PLAIN.split())
PLAIN_IF_FOUND = ("newfstatat", "stat", "lstat", "statx", "access", "faccessat", "faccessat2", "readlink")
"""Calls that are plain if the file exists. Their path matters only if it is missing."""
_ALL = frozenset((*PLAIN, *PLAIN_IF_FOUND))


def is_plain(name: str, result: int) -> bool:
    return name in _ALL and (result != -errno.ENOENT or name not in PLAIN_IF_FOUND)


def stop_condition(numbers: Mapping[str, int]) -> str:
    """The opposite of ``is_plain``, as a filter for the ``sys_exit`` tracepoint."""
    plain, if_found = (
        " && ".join(f"id != {numbers[name]}" for name in names if name in numbers)
        for names in (PLAIN, PLAIN_IF_FOUND)
    )
    return f"{plain} && (ret == {-errno.ENOENT} || ({if_found}))"
