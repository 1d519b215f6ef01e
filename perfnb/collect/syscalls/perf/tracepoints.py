"""The ``raw_syscalls`` tracepoints of one thread, through ``perf_event_open``.

Every event is bound to a single thread that the helper already traces, or to the helper itself.
A record holds the call's registers and its result, and nothing that they point to.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import mmap
import os
import struct
import time

from perfnb.collect.syscalls.perf.protocol import SIGURG

BATCH_CALLS = 4096
_RING_BYTES = 2**20  # nearly two batches
_TICK_NS = 10_000_000

_OPEN = {"x86_64": 298, "aarch64": 241}
_SOFTWARE, _TRACEPOINT, _TASK_CLOCK = 1, 2, 1
_SAMPLE_TIME, _SAMPLE_RAW = 1 << 2, 1 << 10
_DISABLED, _EXCLUDE_KERNEL, _USE_CLOCKID = 1, 1 << 5, 1 << 25
_ENABLE, _DISABLE, _SET_OUTPUT, _SET_FILTER = 0x2400, 0x2401, 0x2405, 0x40082406
_CLOSE_ON_EXEC, _ANY_CORE, _NO_GROUP = 8, -1, -1
_F_SETOWN_EX, _OWNER_IS_THREAD = 15, 0
_HEAD, _TAIL = 1024, 1032
_ATTRIBUTES = struct.Struct("IIQQQQQ44xi")  # struct perf_event_attr, as far as clockid
_WORD = struct.Struct("Q")

_syscall = ctypes.PyDLL(None, use_errno=True).syscall
_syscall.argtypes = [ctypes.c_long] * 6


class Stream:
    """One thread's calls in a ring buffer, and the alarms that stop it for the helper."""

    def __init__(self, tid: int, tracepoints: tuple[int, int]) -> None:
        self._tid, self._exit = tid, tracepoints[1]
        self._fds: list[int] = []
        self._ring: mmap.mmap | None = None
        self._clock = -1
        self._records = self._tail = 0
        try:
            for tracepoint in tracepoints:
                self._fds.append(_open(tid, _TRACEPOINT, tracepoint, 1, _SAMPLE_TIME | _SAMPLE_RAW))
            self._ring = mmap.mmap(self._fds[0], mmap.PAGESIZE + _RING_BYTES)
            fcntl.ioctl(self._fds[1], _SET_OUTPUT, self._fds[0])
        except OSError:
            self.close()
            raise

    def add_alarms(self, condition: str) -> None:
        """Signal the thread as it leaves a call that meets ``condition``, after each batch, and now and then.

        None of them breaks into a call. The batch's alarm is why the ring does not overflow.
        """
        fcntl.ioctl(self._alarm(_TRACEPOINT, self._exit, 1), _SET_FILTER, condition.encode() + b"\0")
        self._alarm(_TRACEPOINT, self._exit, BATCH_CALLS)
        self._clock = self._alarm(_SOFTWARE, _TASK_CLOCK, _TICK_NS, _EXCLUDE_KERNEL)

    def switch(self, on: bool) -> None:
        for fd in self._fds:
            fcntl.ioctl(fd, _ENABLE if on else _DISABLE, 0)

    def cpu_ns(self) -> int:
        return _count(self._clock)

    @property
    def is_full(self) -> bool:
        assert self._ring
        head: int = _WORD.unpack_from(self._ring, _HEAD)[0]
        return head - self._tail > _RING_BYTES - mmap.PAGESIZE

    def peek(self) -> bytes:
        """The records that have not been consumed."""
        assert self._ring
        size = _WORD.unpack_from(self._ring, _HEAD)[0] - self._tail
        start = mmap.PAGESIZE + self._tail % _RING_BYTES
        first = self._ring[start : start + size]
        return first + self._ring[mmap.PAGESIZE : mmap.PAGESIZE + size - len(first)]

    def consume(self, size: int, records: int) -> None:
        assert self._ring
        self._tail += size
        self._records += records
        _WORD.pack_into(self._ring, _TAIL, self._tail)

    def take_lost(self) -> int:
        """The number of events that Linux had no room to write. Call it once all records are consumed."""
        lost = _count(self._fds[0]) + _count(self._fds[1]) - self._records
        self._records += lost
        return lost

    def close(self) -> None:
        if self._ring:
            self._ring.close()
        while self._fds:
            os.close(self._fds.pop())

    def _alarm(self, kind: int, config: int, period: int, flags: int = 0) -> int:
        fd = _open(self._tid, kind, config, period, 0, flags)
        self._fds.append(fd)
        fcntl.fcntl(fd, _F_SETOWN_EX, struct.pack("ii", _OWNER_IS_THREAD, self._tid))
        fcntl.fcntl(fd, fcntl.F_SETSIG, SIGURG)
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)
        return fd


def hold_open(tracepoints: tuple[int, int]) -> None:
    """Have a process of its own keep the tracepoints open until the helper ends.

    Whoever closes a tracepoint last waits a tenth of a second for Linux, and nobody waits for this
    process. Opening them in a child also spares the helper from a seccomp filter that kills.
    It holds the helper's standard error until calls are about to regain their usual speed.
    """
    helper_gone, helper_alive = os.pipe()
    if (child := os.fork()) == 0:
        status = errno.EPERM
        try:
            os.closerange(0, 2)
            os.closerange(3, helper_gone)
            os.closerange(helper_gone + 1, os.sysconf("SC_OPEN_MAX"))
            first, last = (_open(os.getpid(), _TRACEPOINT, each, 1, _SAMPLE_RAW) for each in tracepoints)
            if os.fork() == 0:
                os.read(helper_gone, 1)
                for fd in (first, 2, last):  # the last one's wait comes after it has been switched off
                    os.close(fd)
            status = 0
        except OSError as error:
            status = error.errno or status
        finally:
            os._exit(status)
    os.close(helper_gone)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        os.close(helper_alive)
        number = status if status > 0 else errno.EPERM
        raise OSError(number, os.strerror(number))


def _open(tid: int, kind: int, config: int, period: int, fields: int, flags: int = 0) -> int:
    assert tid > 0  # anything else would mean other tasks
    flags |= _DISABLED | _USE_CLOCKID
    packed = _ATTRIBUTES.pack(kind, _ATTRIBUTES.size, config, period, fields, 0, flags, time.CLOCK_MONOTONIC)
    attributes = ctypes.create_string_buffer(packed)
    number = _OPEN[os.uname().machine]
    fd: int = _syscall(number, ctypes.addressof(attributes), tid, _ANY_CORE, _NO_GROUP, _CLOSE_ON_EXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def _count(fd: int) -> int:
    return int.from_bytes(os.read(fd, 8), "little")
