"""Taking turns with other perfnb processes, so that two timings do not disturb each other."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.interrupts import blocking

MAX_WAIT_SECONDS = 30.0
_SHORT_WAIT_SECONDS = 1.0
_POLL_SECONDS = 0.01

_holder = threading.local()
_held: set[int] = set()
_stuck: set[str] = set()
"""Locks that we gave up waiting for, whose holder may be stopped permanently."""


def lock_path() -> str:
    # /tmp and not TMPDIR, which differs between users and jobs.
    shared = "/tmp" if os.name == "posix" and os.path.isdir("/tmp") else tempfile.gettempdir()
    return os.environ.get("PERFNB_LOCK") or os.path.join(shared, "perfnb-timing.lock")


@contextmanager
def timing_turn(on_wait: Callable[[], None]) -> Iterator[Reason | None]:
    """Hold the machine-wide lock. Yields a note for the report, if the turn did not come at once."""
    if getattr(_holder, "inside", False):  # a check within a check
        yield None
        return
    with ExitStack() as undo:
        undo.callback(setattr, _holder, "inside", False)
        note = _wait(lock_path(), undo, on_wait)
        _holder.inside = True
        yield note


def _wait(path: str, undo: ExitStack, on_wait: Callable[[], None]) -> Reason | None:
    began, waited = time.monotonic(), 0.0
    patience = min(MAX_WAIT_SECONDS, _SHORT_WAIT_SECONDS) if path in _stuck else MAX_WAIT_SECONDS
    with blocking() as stop_if_interrupted:
        while True:
            try:
                if (_take_with_flock if os.name == "posix" else _take_with_filelock)(path, undo):
                    break
            except (OSError, NotImplementedError) as error:
                return Reason(Kind.LOCK_UNUSABLE, detail=str(error))
            if (waited := time.monotonic() - began) > patience:
                kind = Kind.LOCK_STILL_HELD if path in _stuck else Kind.LOCK_TIMED_OUT
                _stuck.add(path)
                return Reason(kind, amount=waited)
            if waited > 10 * _POLL_SECONDS:
                on_wait()
            time.sleep(_POLL_SECONDS)
            stop_if_interrupted()
    _stuck.discard(path)
    if waited > 10 * _POLL_SECONDS:
        return Reason(Kind.LOCK_WAITED, amount=waited)
    return None


def _take_with_flock(path: str, undo: ExitStack) -> bool:
    """Lock with flock. The system frees it when its holder dies, so a leftover file means nothing."""
    import fcntl

    fd = _open(path)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(fd), os.stat(path)):  # or it was deleted since we opened it
            _held.add(fd)
    except (BlockingIOError, FileNotFoundError):
        pass
    finally:
        if fd in _held:
            undo.callback(_release, fd)
        else:
            os.close(fd)
    return fd in _held


def _open(path: str) -> int:
    """Open the lock file. Any user may have made it, so follow no link, wait for no pipe, write nothing."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    if not os.path.lexists(path):
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        with suppress(FileExistsError):
            fd = os.open(path, flags | os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            with suppress(OSError):
                os.fchmod(fd, 0o666)  # whatever the umask
            return fd
    try:
        return os.open(path, flags | os.O_RDWR)
    except OSError:
        return os.open(path, flags | os.O_RDONLY)  # enough for flock, except over NFS


def _release(fd: int) -> None:
    if fd in _held:
        import fcntl

        _held.remove(fd)
        with suppress(OSError):
            try:
                fcntl.flock(fd, fcntl.LOCK_UN)  # native code may have forked, unknown to Python
            finally:
                os.close(fd)


def _drop_in_child() -> None:
    """Close the lock in a forked child, which would otherwise keep it after its parent had gone."""
    while _held:
        with suppress(OSError):
            os.close(_held.pop())


def _take_with_filelock(path: str, undo: ExitStack) -> bool:
    import filelock

    try:
        undo.enter_context(filelock.FileLock(path, mode=0o666).acquire(timeout=0))
    except filelock.Timeout:
        return False
    return True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_in_child)
