"""A forked copy of this process, which answers requests until it is closed."""

import math
import mmap
import os
import pickle
import select
import signal
import socket
import time
import weakref
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple, Self

from perfnb.collect.headroom import available_bytes
from perfnb.forking import isolation, libc
from perfnb.forking.channel import Channel
from perfnb.forking.confinement import confinement_obstacle
from perfnb.forking.processes import ChildProcess, has_children
from perfnb.forking.watchdog import Watchdog
from perfnb.model.exceptions import described
from perfnb.model.reasons import Kind, Reason

_MIN_FREE_BYTES, _WRITTEN_SHARE = 2**26, 0.25
_START_SECONDS = 60.0

_parent: Channel | None = None
"""In a copy: the channel to the process that made it."""


def fork_obstacle() -> Reason | None:
    """Why no copy should be made now."""
    if os.environ.get("PERFNB_FORK") == "0":
        return Reason(Kind.FORK_SWITCHED_OFF)
    if obstacle := confinement_obstacle():
        return obstacle
    _, resident, file_backed = map(int, libc.read_proc("self/statm").split()[:3])
    needed = max(_MIN_FREE_BYTES, (resident - file_backed) * mmap.PAGESIZE * _WRITTEN_SHARE)
    free = available_bytes()
    return Reason(Kind.NO_MEMORY_TO_FORK, amount=needed, limit=free) if free < needed else None


class CopyFailed(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


class Question(NamedTuple):
    """What a copy asks of its parent, in the middle of a request."""

    service: str
    arguments: tuple[Any, ...]

    def answered_by(self, services: Mapping[str, Callable[..., Any]]) -> tuple[Any, BaseException | None]:
        try:
            return services[self.service](*self.arguments), None
        except (Exception, KeyboardInterrupt) as error:
            return None, error


def ask_parent(service: str, *arguments: object) -> Any:
    """In a copy: have the parent make this call, and return or raise what that does."""
    assert _parent
    _parent.send(_reply(Question(service, arguments), None))
    value, error = pickle.loads(_parent.receive())
    if error:
        raise error
    return value


class ForkedCopy:
    def __init__(self, handler: Callable[[Any], Any], keep: Collection[int] = ()) -> None:
        """Fork, and wait until the child has isolated itself. Raises ``CopyFailed``.

        The descriptors to ``keep`` stay shared with the child.
        """
        self._owner = os.getpid()
        self._ends = ExitStack()
        self._process: ChildProcess | None = None
        self._may_have_children = False
        self._watchdog: Watchdog | None = None
        self._seconds = self._deadline = math.inf
        self._failure = Reason(Kind.COPY_DIED, detail="it was closed")
        try:
            self._start(handler, keep)
            self._exchange(None, _START_SECONDS, watch=True)
        except (OSError, MemoryError, RuntimeError) as error:
            self.close()
            raise CopyFailed(Reason(Kind.COPY_NOT_MADE, detail=str(error) or type(error).__name__)) from None
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def call(self, request: Any, seconds: float | None = None, *, watch: bool = True) -> Any:
        """What the handler returns for ``request``. Whatever this raises, the copy is closed afterwards.

        ``seconds`` is a deadline. With ``watch``, it gives up as soon as the copy is deadlocked.
        """
        if self._process is None or os.getpid() != self._owner:
            raise CopyFailed(self._failure)
        try:
            return self._exchange(pickle.dumps(request, pickle.HIGHEST_PROTOCOL), seconds, watch=watch)
        except BaseException as error:
            if isinstance(error, CopyFailed):
                self._failure = error.reason
            self.close()
            raise

    def send(self, request: Any) -> None:
        """Begin a call, or answer a ``Question``. The caller enforces any deadline, and closes the copy."""
        self._begin(pickle.dumps(request, pickle.HIGHEST_PROTOCOL), None, watch=True)

    def has_answer(self, seconds: float) -> bool:
        """Wait up to ``seconds`` until ``receive`` has something to return or raise.

        It is safe to interrupt.
        """
        waiter = select.poll()
        waiter.register(self._socket, select.POLLIN)
        try:
            return bool(waiter.poll(1000 * min(seconds, self._seconds_left())))
        except EOFError:
            return True

    def receive(self) -> Any:
        try:
            message = Channel(self._socket, self._seconds_left).receive()
        except EOFError:
            raise CopyFailed(_cause_of_death(self._end())) from None
        try:
            value, failure, self._may_have_children = pickle.loads(message)
        except Exception as error:
            failure = _raised(error)
        if failure:
            raise CopyFailed(failure)
        return value

    def interrupt(self) -> None:
        if self._process and not self._process.has_ended():
            os.kill(self._process.pid, signal.SIGINT)

    def close(self) -> None:
        """Kill and reap the copy and all that it started."""
        if os.getpid() == self._owner:
            self._end()

    def _start(self, handler: Callable[[Any], Any], keep: Collection[int]) -> None:
        pids: list[int] = []
        with ExitStack() as childs_ends:
            ours, theirs = socket.socketpair()
            self._ends.enter_context(ours)
            childs_ends.enter_context(theirs)
            lifeline, held = os.pipe()
            self._ends.callback(os.close, held)
            childs_ends.callback(os.close, lifeline)
            self._socket = ours
            _open_copies.add(self)
            try:
                isolation.fork(pids, partial(_serve, handler, theirs), {theirs.fileno(), *keep}, lifeline)
            finally:
                self._process = ChildProcess(pids[0]) if pids else None

    def _exchange(self, request: bytes | None, seconds: float | None, *, watch: bool) -> Any:
        self._begin(request, seconds, watch=watch)
        return self.receive()

    def _begin(self, request: bytes | None, seconds: float | None, *, watch: bool) -> None:
        assert self._process
        self._seconds = math.inf if seconds is None else seconds
        self._deadline = time.monotonic() + self._seconds
        self._watchdog = Watchdog(self._process.pid) if watch else None
        if request is not None:
            self._may_have_children = True
            with suppress(EOFError):  # receiving will tell why it has gone
                Channel(self._socket, self._seconds_left).send(request)

    def _seconds_left(self) -> float:
        assert self._process
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise CopyFailed(Reason(Kind.COPY_TIMED_OUT, limit=self._seconds))
        if self._process.has_ended():  # something that it started may keep the socket open
            raise EOFError
        if self._watchdog and self._watchdog.sees_deadlock():
            raise CopyFailed(Reason(Kind.COPY_HUNG))
        return left

    def _end(self) -> int | None:
        process, self._process = self._process, None
        with self._ends:
            return process.end(may_have_children=self._may_have_children) if process else None


_open_copies: weakref.WeakSet[ForkedCopy] = weakref.WeakSet()


def _let_go_in_child() -> None:
    """Close the copies' lifelines in a new child, which would keep them alive after their parent."""
    for copy in list(_open_copies):
        with suppress(OSError):
            copy._ends.close()
    _open_copies.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_in_child)


def _serve(handler: Callable[[Any], Any], end: socket.socket, isolate: Callable[[], None]) -> None:
    global _parent
    pid, channel = os.getpid(), Channel(end)
    _parent = channel
    try:
        isolate()
    except Exception as error:
        channel.send(_reply(None, Reason(Kind.COPY_NOT_MADE, detail=str(error) or type(error).__name__)))
        return
    reply = _reply(None, None)
    while os.getpid() == pid:  # a process that the handler forked may return through here
        channel.send(reply)
        request = channel.receive()
        try:
            reply = _reply(handler(pickle.loads(request)), None)
        except BaseException as error:
            reply = _reply(None, error.reason if isinstance(error, CopyFailed) else _raised(error))


def _reply(value: Any, failure: Reason | None) -> bytes:
    return pickle.dumps((value, failure, has_children()), pickle.HIGHEST_PROTOCOL)


def _raised(error: BaseException) -> Reason:
    return Reason(Kind.COPY_RAISED, detail=described(error))


def _cause_of_death(code: int | None) -> Reason:
    if code == -signal.SIGSYS:
        return Reason(Kind.COPY_CONFINED)
    if code is None or code >= 0:
        return Reason(Kind.COPY_DIED, detail="cause unknown" if code is None else f"exit status {code}")
    names = {number.value: number.name for number in signal.Signals}
    return Reason(Kind.COPY_DIED, detail=names.get(-code, f"signal {-code}"))
