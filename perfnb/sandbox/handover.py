"""Following a guarded run onto the threads that it starts, and into the work that it gives to pools.

What anything else gives to the same pools is left alone.
"""

import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from types import FrameType
from typing import Any

from perfnb.collect.threads import serves_pool
from perfnb.state.patching import Method, shadow

_POOL_METHODS = ("apply_async", "_map_async", "imap", "imap_unordered")
_WAKE_AFTER_SECONDS, _SETTLE_SECONDS = 1.0, 30.0


class Stopped(BaseException):
    """Raised to stop the guarded code. It is not an ``Exception``, so that ordinary handlers let it pass."""


class _StoppedJob(Stopped, Exception):
    """The stop for multiprocessing's pools, whose workers die of any non-``Exception``, and hang the job."""


class Handover:
    def __init__(
        self,
        is_ours: Callable[[], bool],
        guarding: Callable[[], AbstractContextManager[object]],
        stop_again: Callable[[FrameType], None],
        undo: ExitStack,
    ) -> None:
        """Until ``undo`` closes, work that is handed over while ``is_ours`` runs inside ``guarding``.

        ``stop_again`` stops this thread, where it goes on waiting for work that was stopped.
        """
        self._is_ours, self._guarding, self._stop_again = is_ours, guarding, stop_again
        self._owner, self._changed = threading.current_thread(), threading.Condition()
        self._running, self._is_on, self._is_stopped = 0, True, False
        self._can_wake = False
        self._alarm: threading.Timer | None = None
        undo.callback(self._close)
        shadow(undo, threading.Thread, "start", self._starting)
        shadow(undo, ThreadPoolExecutor, "submit", partial(self._submitting, Stopped))
        pool = getattr(sys.modules.get("multiprocessing.pool"), "ThreadPool", None)
        for name in _POOL_METHODS if pool else ():
            shadow(undo, pool, name, partial(self._submitting, _StoppedJob))

    def stop(self) -> None:
        """Start no more of the work.

        If called on another thread, also wake the run's thread so it cannot hang.
        """
        with self._changed:
            is_first, self._is_stopped = not self._is_stopped, True
            if is_first and self._is_on and self._can_wake and threading.current_thread() is not self._owner:
                wake = partial(signal.pthread_kill, self._owner.ident or 0, signal.SIGURG)
                self._alarm = threading.Timer(_WAKE_AFTER_SECONDS, wake)
                self._alarm.start()

    def _starting(self, original: Method) -> Method:
        def start(thread: Any) -> Any:
            if self._is_ours() and thread is not self._alarm and not serves_pool(thread):
                self._prepare_waking()
                undo = ExitStack()
                shadow(undo, thread, "run", lambda run: partial(self._run_thread, undo, run))
            return original(thread)

        return start

    def _run_thread(self, undo: ExitStack, run: Method) -> None:
        undo.close()
        with suppress(Stopped):
            self._run(Stopped, run)

    def _submitting(self, error: type[BaseException], original: Method) -> Method:
        def submit(pool: object, /, *args: Any, **kwargs: Any) -> Any:
            if self._is_ours():
                self._prepare_waking()
                if args:
                    args = (partial(self._run, error, args[0]), *args[1:])
                elif "func" in kwargs:
                    kwargs["func"] = partial(self._run, error, kwargs["func"])
            return original(pool, *args, **kwargs)

        return submit

    def _run(self, error: type[BaseException], work: Method, /, *args: Any, **kwargs: Any) -> Any:
        with self._changed:
            if self._is_stopped:
                raise error
            self._running += 1
        try:
            with self._guarding():
                return work(*args, **kwargs)
        except Stopped:
            raise error from None
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _prepare_waking(self) -> None:
        """Prepare to wake the main thread.

        Only a signal ends a wait for a lock, and only it can set the handler.
        """
        is_main = threading.current_thread() is self._owner is threading.main_thread()
        if self._can_wake or not is_main or not hasattr(signal, "SIGURG"):
            return
        if signal.getsignal(signal.SIGURG) == signal.SIG_DFL:
            self._can_wake = True
            signal.signal(signal.SIGURG, self._woken)

    def _woken(self, _: int, frame: FrameType | None) -> None:
        if frame and self._is_on:
            self._stop_again(frame)

    def _close(self) -> None:
        """Wait for the rest of a stopped run to end, since state is restored next."""
        with self._changed:
            self._is_on = False
            self._changed.wait_for(lambda: not (self._is_stopped and self._running), _SETTLE_SECONDS)
        if self._alarm:
            self._alarm.cancel()
            self._alarm.join()
        if self._can_wake:
            signal.signal(signal.SIGURG, signal.SIG_DFL)
