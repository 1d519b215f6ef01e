"""Finding, killing and reaping a copy and whatever it started."""

import ctypes
import os
import signal
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from perfnb.forking import libc

_PIDFD_GET_INFO, _PIDFD_INFO_EXIT, _INFO_BYTES, _EXIT_OFFSET = 0xC040FF0B, 8, 64, 60


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def children_of(pid: int) -> list[int]:
    if os.path.exists("/proc/thread-self/children"):
        lists = [libc.read_proc(f"{pid}/task/{tid}/children") for tid in libc.thread_ids(pid)]
        return list(map(int, b" ".join(lists).split()))
    return [int(each) for each in os.listdir("/proc") if each.isdigit() and _parent_of(each) == pid]


def _parent_of(pid: str) -> int | None:
    fields = libc.read_proc(f"{pid}/stat").rpartition(b")")[2].split()
    return int(fields[1]) if fields else None


class ChildProcess:
    """A child to kill and reap. Where SIGCHLD is ignored or handled, something else may reap it first."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._pidfd: int | None = None
        with suppress(OSError):  # before Linux 5.3
            self._pidfd = libc.syscall("pidfd_open", pid)

    def has_ended(self) -> bool:
        try:
            return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:
            return True

    def end(self, *, may_have_children: bool) -> int | None:
        """Kill and reap it. Returns its exit code, or minus its fatal signal, if that can be known."""
        try:
            if self.has_ended():
                if may_have_children:
                    with suppress(OSError):
                        os.killpg(self.pid, signal.SIGKILL)  # a group's id is not reused while it has members
            elif may_have_children:
                self._kill_tree()
            else:
                _send(self.pid, signal.SIGKILL)
            return self._reap()
        finally:
            pidfd, self._pidfd = self._pidfd, None
            if pidfd is not None:
                os.close(pidfd)

    def _kill_tree(self) -> None:
        tree = [self.pid]
        try:
            for pid in tree:
                _send(pid, signal.SIGSTOP)  # so that it starts and reaps no more
                tree += children_of(pid)
        finally:
            with _adopting_orphans(len(tree) > 1):
                for pid in tree:
                    _send(pid, signal.SIGKILL)
                with suppress(ChildProcessError):
                    os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
                for pid in tree[1:]:  # each has come to this process, since its parent has ended
                    with suppress(ChildProcessError):
                        os.waitpid(pid, 0)

    def _reap(self) -> int | None:
        with suppress(ChildProcessError):
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if self._pidfd is not None:
            info = ctypes.create_string_buffer(struct.pack("Q", _PIDFD_INFO_EXIT), _INFO_BYTES)
            with suppress(OSError):  # before Linux 6.15
                libc.syscall("ioctl", self._pidfd, _PIDFD_GET_INFO, ctypes.addressof(info))
                if struct.unpack_from("Q", info)[0] & _PIDFD_INFO_EXIT:
                    return os.waitstatus_to_exitcode(struct.unpack_from("i", info, _EXIT_OFFSET)[0])
        return None


def _send(pid: int, number: int) -> None:
    with suppress(OSError):
        os.kill(pid, number)


@contextmanager
def _adopting_orphans(is_needed: bool) -> Iterator[None]:
    """Adopt orphans within this context. They would go to PID 1, which in a container may never reap them."""
    before = ctypes.c_int()
    if is_needed:
        libc.syscall("prctl", libc.PR_GET_CHILD_SUBREAPER, ctypes.addressof(before))
        libc.syscall("prctl", libc.PR_SET_CHILD_SUBREAPER, 1)
    try:
        yield
    finally:
        if is_needed:
            libc.syscall("prctl", libc.PR_SET_CHILD_SUBREAPER, before.value)
