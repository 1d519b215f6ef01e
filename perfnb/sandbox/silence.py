"""Keeping a run off the user's screen."""

import builtins
import ctypes
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from perfnb.collect.console import console_outlets, is_standard
from perfnb.collect.threads import bystander_idents, independent_threads
from perfnb.sandbox.footprint import user_tasks
from perfnb.state.patching import Method, shadow

_NETWORK_HANDLERS = ("DatagramHandler", "HTTPHandler", "SMTPHandler", "SocketHandler", "SysLogHandler")

# About the most that a notebook's kernel takes. A flush waits for the thread that sends the output.
_WRITE_SECONDS, _FLUSH_SECONDS = 20e-6, 5e-3

_spared_seconds = 0.0


def spared_seconds() -> float:
    """An allowance for all the output that has been dropped in this process. It only grows."""
    return _spared_seconds


def _spare(seconds: float) -> None:
    global _spared_seconds
    _spared_seconds += seconds


class Silence:
    """Drops what the run prints, logs or displays.

    Threads and tasks that were already running can still print.
    """

    def __init__(self, *, writes_to_descriptors: bool = False, rerun: bool = False) -> None:
        # Descriptors cannot be muted for one thread only, so spare the user's threads where we can.
        self._descriptors = writes_to_descriptors or not (independent_threads() or user_tasks())
        self._rerun = rerun
        self._bystanders = bystander_idents()
        self._tasks = user_tasks()
        self._undo = ExitStack()
        self.dropped = False

    def __enter__(self) -> "Silence":
        if self._descriptors:
            self._mute_descriptors()
        for owner, method in console_outlets():
            cost = _WRITE_SECONDS if method.startswith("write") else _FLUSH_SECONDS
            shadow(self._undo, owner, method, partial(self._muted, cost))
        if logging := sys.modules.get("logging"):
            shadow(self._undo, logging.Handler, "handle", self._muted_handler)
        if self._rerun:
            shadow(self._undo, builtins, "input", lambda _: _refuse_input)
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()
        with warnings.catch_warnings():
            pass  # makes Python forget the warnings that it believes it has shown

    @contextmanager
    def lifted(self) -> Iterator[None]:
        self._undo.close()
        try:
            yield
        finally:
            self.__enter__()

    def _is_bystander(self) -> bool:
        if self._tasks and (asyncio := sys.modules["asyncio"])._get_running_loop():
            return asyncio.current_task() in self._tasks or threading.get_ident() in self._bystanders
        return threading.get_ident() in self._bystanders

    def _muted(self, cost: float, original: Method) -> Method:
        def call(*args: Any, **kwargs: Any) -> Any:
            if self._is_bystander():
                return original(*args, **kwargs)
            _spare(cost)
            self.dropped = self.dropped or bool(args or kwargs)
            return len(args[0]) if args and isinstance(args[0], str) else None

        return call

    def _muted_handler(self, original: Method) -> Method:
        def handle(handler: Any, record: Any) -> Any:
            # Logs that go to files or sockets are side effects, which the tracer judges.
            outward = hasattr(handler, "baseFilename") or type(handler).__name__ in _NETWORK_HANDLERS
            if outward or self._is_bystander():
                return original(handler, record)
            _spare(_FLUSH_SECONDS * hasattr(handler, "stream"))
            return True

        return handle

    def _mute_descriptors(self) -> None:
        _flush_buffers()
        for fd in filter(is_standard, (1, 2)):
            with suppress(OSError), open(os.devnull, "wb") as sink:
                saved = os.dup(fd)
                self._undo.callback(os.close, saved)
                self._undo.callback(os.dup2, saved, fd)
                os.dup2(sink.fileno(), fd)
        self._undo.callback(_flush_buffers)


def _flush_buffers() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)


def _refuse_input(prompt: object = "") -> str:
    raise EOFError("input() was called")
