"""Stopping a run just before it does what cannot be undone: entering unknown code, or an irreversible
call.
"""

from __future__ import annotations

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from threading import get_ident
from types import FrameType
from typing import Any

from perfnb import adapters
from perfnb.collect.gpu.imports import ImportWatch
from perfnb.collect.threads import bystander_idents
from perfnb.model.reasons import Kind, MemoryKind, Reason
from perfnb.sandbox import origin
from perfnb.sandbox.footprint import user_tasks
from perfnb.sandbox.handover import Handover, Stopped
from perfnb.sandbox.hooks import Hooks, listen
from perfnb.sandbox.interrupts import uninterruptible
from perfnb.sandbox.swallowing import Unwinding
from perfnb.sandbox.workload import Step

_EVENT_LOOPS = ("nest_asyncio", "nest_asyncio2", "tornado", "uvloop")
_OURS = ("perfnb", "msgspec")  # a GPU trace makes records in mid-run
_PLUMBING = (
    *("IPython", "ipykernel", "comm", "matplotlib_inline", "google.colab", "spyder_kernels", "_pytest"),
    *("debugpy", "pydevd", "_pydev", "coverage", "perfnb.api", "perfnb.ipython", "perfnb.collect.syscalls"),
    "perfnb.collect.compilers",
)
"""Prefixes of the modules that show output, compile or watch the run. Their calls are not the cell's."""
_IMPORTING = ("importlib._bootstrap", "importlib.metadata")
TIMED_ALLOWANCE = 0.002
"""The guard's time allowance for a run whose time is reported."""
_EXITS = ("__exit__", "__aexit__")

_RUNNING: ContextVar[Guard | None] = ContextVar("perfnb_guard", default=None)
"""Marks the guarded run. The cell's tasks and callbacks inherit it; the event loop's other work does not."""


@dataclass
class _Awaitable:
    """A guarded coroutine.

    It exposes the frame of the cell's own coroutine, whose lines the tracer follows.
    """

    guarded: Awaitable[Any]
    cr_frame: FrameType | None

    def __await__(self) -> Generator[Any, None, Any]:
        return self.guarded.__await__()


class Guard:
    """Guards one run."""

    def __init__(
        self, allowance: float | None = None, *, stops: bool = True, allows_unknown: bool = False
    ) -> None:
        """``allowance`` is the seconds that it may add to the run.

        Unless it ``stops``, it only records the reason.

        In a confined copy it ``allows_unknown`` code, and looks only for the adapters' irreversible calls.
        """
        self._allows_unknown = allows_unknown
        self.stopped: Reason | None = None
        """Why it stopped the run or would have, even if the code swallowed the exception."""
        self.stops, self._allowance = stops, allowance
        self._known: set[str] = {*sys.stdlib_module_names, *_EVENT_LOOPS, *_OURS}
        self._undo = ExitStack()
        self._library_guards: dict[str, Callable[[ExitStack], None]] = {}
        self._hooks = Hooks()
        self._handover: Handover | None = None
        self._threads: dict[int, ExitStack] = {}
        """The threads that are doing the run's work, each with the clean-up to run when it has finished."""
        self._unwinding: dict[int, Unwinding] = {}
        self._collecting: int | None = None
        self._pid = self._thread = 0
        self._bystanders: set[int | None] = set()

    def around(self, steps: Sequence[Step]) -> list[Step]:
        """Wrap steps so that they are guarded. Call it where they will run, before the trace begins."""
        self._pid, self._thread, self._bystanders = os.getpid(), get_ident(), bystander_idents()
        adapters.loaded()  # this and the next read files the first time
        origin.installed_dirs()
        tasks = user_tasks() if any(step.awaits for step in steps) else set()
        return [
            Step(partial(self._begin, call, tasks) if awaits else partial(self._call, call), awaits)
            for call, awaits in steps
        ]

    def stop(self, reason: Reason) -> None:
        """Stop the run, from inside it."""
        self._stop(reason, sys._getframe(1))

    def _call(self, call: Callable[[], Any]) -> Any:
        with self._undo:
            self._start()
            value = call()
        return self._unless_stopped(value)

    def _begin(self, call: Callable[[], Any], earlier_tasks: set[Any]) -> _Awaitable:
        work = self._call(call)
        return _Awaitable(self._await(work, earlier_tasks), getattr(work, "cr_frame", None))

    async def _await(self, work: Awaitable[Any], earlier_tasks: set[Any]) -> Any:
        with self._undo:
            self._start()
            try:
                value = await work
            finally:
                if (
                    self.stopped and self.stops and (tasks := user_tasks() - earlier_tasks)
                ):  # they would go on unguarded
                    for task in tasks:
                        task.cancel()
                    await asyncio.wait(tasks, timeout=1)
        return self._unless_stopped(value)

    def _unless_stopped(self, value: Any) -> Any:
        if self.stopped and self.stops:
            raise Stopped(self.stopped)
        return value

    def _start(self) -> None:
        undo = self._undo
        self._enter_thread(undo)
        loaded = [adapter.package for adapter in adapters.loaded()]
        for package in loaded:
            self._install(package)
        undo.callback(ImportWatch(set(adapters.packages()).difference(loaded), self._install).close)
        # Around the other callbacks, and in this order, since a collection may come between the two.
        for position, phase in ((len(gc.callbacks), "stop"), (0, "start")):
            gc.callbacks.insert(position, callback := partial(self._note_collection, phase))
            undo.callback(gc.callbacks.remove, callback)
        if not self._allows_unknown:  # the hooks look only for unknown code, and they slow the run
            self._hooks = listen(self, undo, self._allowance)
        undo.callback(setattr, self, "_handover", None)
        self._handover = Handover(self._is_guarded_here, self._guarding_thread, self._stop_again, undo)

    def _enter_thread(self, undo: ExitStack) -> None:
        undo.callback(_RUNNING.reset, _RUNNING.set(self))
        self._threads[get_ident()] = undo
        undo.callback(self._threads.pop, get_ident())
        undo.callback(self._unwinding.pop, get_ident(), None)

    @contextmanager
    def _guarding_thread(self) -> Iterator[None]:
        with ExitStack() as undo:
            if get_ident() not in self._threads:
                self._enter_thread(undo)
                self._hooks.add_thread(undo)
            yield

    def _is_guarded_here(self) -> bool:
        """Whether this thread is doing the work of a run that is still under way."""
        if self._handover is None or get_ident() not in self._threads:
            return False
        return get_ident() != self._thread or _RUNNING.get() is self

    def _stop_again(self, frame: FrameType) -> None:
        if self.stopped and self._is_guarded_here():
            self._stop(self.stopped, frame)

    def _install(self, package: str) -> None:
        adapter = adapters.for_package(package)
        if package not in self._library_guards:
            self._library_guards[package] = adapter.make_guard(partial(self._library_effect, package))
        self._library_guards[package](self._undo)
        if adapters.has_adapter(package):  # a third party's may have failed
            self._known.update((package, *adapter.companions, *adapter.dependencies))

    @uninterruptible
    def _note_collection(self, wanted: str, phase: str, _: object) -> None:
        if phase == wanted:
            self._collecting = get_ident() if phase == "start" else None

    # What the hooks report: the Listener protocol.

    def entering(self, frame: FrameType) -> bool:
        package = self._unknown_package(frame.f_globals)
        if package:
            self._unknown_code(package, frame, frame.f_code.co_name)
        return not package or self._has_heard_enough

    def calling(self, function: Any, caller: FrameType) -> bool:
        namespace = origin.native_namespace(function)
        package = namespace and self._unknown_package(namespace)
        if package:
            self._unknown_code(package, caller, getattr(function, "__name__", ""))
        return not package or self._has_heard_enough

    def distrusts(self, module: object) -> bool:
        namespace = origin.module_namespace(module) if origin.is_module(module) else {}
        return bool(self._unknown_package(namespace)) and not self._is_excused(sys._getframe(3))

    # Deciding.

    @property
    def _has_heard_enough(self) -> bool:
        return bool(self.stopped) and not self.stops

    def _unknown_package(self, namespace: dict[str, Any]) -> str | None:
        if self._allows_unknown:
            return None
        package = origin.package_of(namespace)
        if package in self._known or adapters.has_adapter(package) or origin.looks_like_users(namespace):
            return None
        return package if "__name__" in namespace else None  # generated code, such as a template's

    def _unknown_code(self, package: str, frame: FrameType, name: str) -> None:
        if not self._is_guarded_here() or self._is_excused(frame) or os.getpid() != self._pid:
            return
        reason = Reason(Kind.UNKNOWN_LIBRARY, package)
        if name in _EXITS or any(map(self._is_unknown_exit, _callers(frame))):
            self.stopped = self.stopped or reason  # a block that was entered must be left
        else:
            self._stop(reason, frame)

    def _is_unknown_exit(self, frame: FrameType) -> bool:
        return frame.f_code.co_name in _EXITS and bool(self._unknown_package(frame.f_globals))

    def _library_effect(self, package: str, clause: str) -> None:
        frame = sys._getframe(1)
        if not self._is_excused(frame) and os.getpid() == self._pid:
            # No forked copy can take over a run that works on a device.
            memory = MemoryKind.DEVICE if any(adapters.for_package(package).describe_devices()) else None
            self._stop(Reason(Kind.LIBRARY_EFFECT, package, clause, memory=memory), frame)

    def _is_excused(self, frame: FrameType) -> bool:
        """Whether a frame runs for something other than the cell: an import, a finaliser or the kernel."""
        thread = get_ident()
        if thread in self._bystanders or thread == self._collecting:
            return True
        if thread == self._thread and _RUNNING.get() is not self:
            return True
        below_user, codes = True, set()
        for caller in _callers(frame):
            module = str(caller.f_globals.get("__name__"))
            if module.startswith(_IMPORTING) or caller.f_code.co_name == "__del__":
                return True
            if below_user and module.startswith(_PLUMBING):
                return True
            below_user = below_user and not origin.looks_like_users(caller.f_globals)
            codes.add(caller.f_code)
        handlers = map(signal.getsignal, signal.valid_signals())
        return any(getattr(handler, "__code__", None) in codes for handler in handlers)

    def _stop(self, reason: Reason, frame: FrameType) -> None:
        self.stopped = self.stopped or reason
        if not self.stops:
            return
        if self._handover:
            self._handover.stop()
        if (thread := get_ident()) in self._threads:
            self._hooks.resume()
            if thread not in self._unwinding:
                self._unwinding[thread] = Unwinding(Stopped, self._hooks.resume, self._threads[thread])
            for caller in _callers(frame):
                self._unwinding[thread].follow(caller, is_users=origin.looks_like_users(caller.f_globals))
        raise Stopped(reason)


_OUTERMOST = tuple(each.__code__ for each in (Guard._call, Guard._await, Handover._run, asyncio.Handle._run))


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    """This frame and those that led to it, as far as they belong to the run."""
    while frame is not None and frame.f_code not in _OUTERMOST:
        yield frame
        frame = frame.f_back
