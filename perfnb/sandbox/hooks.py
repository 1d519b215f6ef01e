"""Getting a callback just before each function is entered, by whichever means this Python offers."""

from __future__ import annotations

import builtins
import importlib
import sys
from collections.abc import Callable
from contextlib import ExitStack
from threading import get_ident
from time import perf_counter
from types import CodeType, FrameType
from typing import Any, Protocol

from perfnb.sandbox.interrupts import uninterruptible
from perfnb.state.patching import Method, shadow

_EVENT_SECONDS = 0.5e-6
"""About what a line or a call costs under a trace and a profile function."""
_SHARE = 0.02
_TOOL_IDS = (4, 3, 5, 2)  # the first two are assigned to nobody

SEES_ALL = hasattr(sys, "monitoring")
"""Whether the hooks see every call, on every thread, at next to no cost."""


class Listener(Protocol):
    """Receives the hooks' events.

    The first two methods may raise, and return true to hear no more of that code.
    """

    def entering(self, frame: FrameType) -> bool: ...

    def calling(self, function: Any, caller: FrameType) -> bool: ...

    def distrusts(self, module: object) -> bool: ...


class Hooks:
    """Hooks that cover all threads and stay on, so that their methods have nothing to do."""

    def resume(self) -> None:
        """Reinstall this thread's hook, if it ran out of allowance or has raised."""

    def add_thread(self, undo: ExitStack) -> None:
        """Listen on this thread too, until ``undo`` closes."""


def listen(listener: Listener, undo: ExitStack, allowance: float | None) -> Hooks:
    """Install hooks until ``undo`` closes.

    With an ``allowance``, they miss calls rather than cost more seconds.
    """
    monitoring = getattr(sys, "monitoring", None)
    if monitoring and (free := [tool for tool in _TOOL_IDS if monitoring.get_tool(tool) is None]):
        _monitor(monitoring, free[0], listener, undo, brief=allowance is not None)
        return Hooks()
    return _Profiler(listener, undo, allowance)


def _monitor(monitoring: Any, tool: int, listener: Listener, undo: ExitStack, *, brief: bool) -> None:
    """Listen through ``sys.monitoring``.

    Trusted code is reported only once, so this costs next to nothing.
    """

    @uninterruptible
    def on_start(code: CodeType, offset: int) -> object:
        return monitoring.DISABLE if listener.entering(sys._getframe(1)) else None

    @uninterruptible
    def on_call(code: CodeType, offset: int, function: Any, argument: object) -> object:
        return monitoring.DISABLE if listener.calling(function, sys._getframe(1)) and brief else None

    events = monitoring.events
    callbacks = {events.PY_START: on_start, events.PY_RESUME: on_start, events.CALL: on_call}
    monitoring.use_tool_id(tool, "perfnb")
    undo.callback(monitoring.free_tool_id, tool)
    undo.callback(monitoring.restart_events)
    for event, callback in callbacks.items():
        undo.callback(monitoring.register_callback, tool, event, None)
        monitoring.register_callback(tool, event, callback)
    undo.callback(monitoring.set_events, tool, 0)
    monitoring.set_events(tool, sum(callbacks))


def _set_profile(function: Any) -> None:
    if function is None or callable(function):
        sys.setprofile(function)
    else:
        function.enable()  # cProfile's


def _profile_function(listener: Listener) -> Callable[[FrameType, str, Any], None]:
    namespaces: dict[int, object] = {}
    natives: set[object] = set()

    @uninterruptible
    def on_event(frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            if id(frame.f_globals) not in namespaces and listener.entering(frame):
                namespaces[id(frame.f_globals)] = frame.f_globals  # held, so that no id is reused
        elif event == "c_call":
            key = function.__module__ or (id(type(function.__self__)), function.__qualname__)
            if key not in natives and listener.calling(function, frame):
                natives.add(key)

    return on_event


class _Profiler(Hooks):
    """Hooks through a profile function, removed once it has cost the allowance and a share of the run.

    The import of an unknown package brings it back. A trace function is the meter: a loop need make no calls,
    and a timer would make system calls.
    """

    def __init__(self, listener: Listener, undo: ExitStack, allowance: float | None) -> None:
        self._listener, self._function, self._previous = (
            listener,
            _profile_function(listener),
            sys.getprofile(),
        )
        self._thread: int | None = get_ident()
        self._tick: Callable[..., object] | None = None
        self._other_threads: set[int] = set()
        self._is_brief = allowance is not None
        if allowance is not None:
            shadow(undo, builtins, "__import__", self._import_statement)
            shadow(undo, vars(importlib)["_bootstrap"], "_gcd_import", self._import_module)
        undo.callback(self._close)
        sys.setprofile(self._function)
        if allowance is not None and sys.gettrace() is None:  # under a debugger, speed is lost already
            self._start_meter(allowance)

    def resume(self) -> None:
        if get_ident() == self._thread:
            self._stop_meter()
            if sys.getprofile() is not self._function:
                sys.setprofile(self._function)
        elif get_ident() in self._other_threads:
            sys.setprofile(self._function)

    def add_thread(self, undo: ExitStack) -> None:
        """Listen on this thread too. A hook with an allowance stays off there until an import turns it on."""
        self._other_threads.add(get_ident())
        undo.callback(_set_profile, sys.getprofile())
        undo.callback(self._other_threads.discard, get_ident())
        if not self._is_brief:
            self.resume()

    def _close(self) -> None:
        self._thread = None
        self._stop_meter()
        self._pause()

    def _pause(self) -> None:
        if sys.getprofile() in (self._function, None):
            _set_profile(self._previous)

    def _start_meter(self, allowance: float) -> None:
        began, spent, limit = perf_counter(), 0.0, allowance

        @uninterruptible
        def tick(frame: FrameType, event: str, _: object) -> object:
            nonlocal spent, limit
            spent += _EVENT_SECONDS
            if spent < limit or spent < (limit := allowance + _SHARE * (perf_counter() - began)):
                return self._tick
            frame.f_trace = None
            if self._tick:
                self._stop_meter()
                self._pause()
            return None

        self._tick = tick
        sys.settrace(tick)  # type: ignore[arg-type]

    def _stop_meter(self) -> None:
        if self._tick and sys.gettrace() is self._tick:
            sys.settrace(None)
        self._tick = None

    def _import_statement(self, original: Method) -> Method:
        def __import__(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            return self._note(original(name, globals, locals, fromlist, level))

        return __import__

    def _import_module(self, original: Method) -> Method:
        return lambda *args, **kwargs: self._note(original(*args, **kwargs))

    def _note(self, module: Any) -> Any:
        if self._listener.distrusts(module):
            self.resume()
        return module
