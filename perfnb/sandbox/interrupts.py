"""Holding back Ctrl-C while the user's state is half restored, or a report is half delivered."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` tries to make an enum of each handler, slowly
import _thread
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, TracebackType
from typing import Any, Self, TypeVar

T = TypeVar("T")

_LOOP_TURNS = 10  # ipykernel takes four to turn a signal into a cancellation
_HOOKS: set[CodeType] = set()
_WEAK_CONTAINERS = ("weakref", "_weakrefset")
"""The garbage collector runs their callbacks at any moment, and Python ignores what those raise."""


def uninterruptible(hook: Callable[..., T]) -> Callable[..., T]:
    """Shield a hook from Ctrl-C.

    Raising in a trace or profile function can skip an ``__exit__``. A collector's callback loses the error.
    """
    _HOOKS.add(hook.__code__)
    return hook


class _ResendSignal:
    """Returned by a signal handler, to raise the signal again once that handler has finished."""

    __del__ = _thread.interrupt_main


class Shield:
    """A context that defers interrupts, except within ``exposed``, and delivers them at the next chance.

    Shields nest. The innermost decides, and on leaving it hands a waiting interrupt to the next.
    """

    def __init__(self, *, gives_way: bool = False) -> None:
        """With ``gives_way``, a second interrupt is let through, in case the shielded code is stuck."""
        self.interrupted = False
        """Whether an interrupt was delivered, even if the user's code then swallowed it."""
        self._gives_way = gives_way
        self._open = self._pending = self._blocks = False
        self._previous: Any = None
        self._outer: Shield | None = None

    def __enter__(self) -> Self:
        if _on_main_thread() and callable(previous := _signal.getsignal(signal.SIGINT)):
            self._previous, self._outer = previous, _innermost()
            _signal.signal(signal.SIGINT, self._handle)
            if self._outer and self._outer._pending:
                self._pending, self._outer._pending = True, False
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            # The cell may have installed a handler of its own, which then stays.
            if self._previous is not None and _signal.getsignal(signal.SIGINT) == self._handle:
                _signal.signal(signal.SIGINT, self._previous)
        finally:
            self._open = True  # the cell may also have kept this one, to put it back later
        if error is None and self._pending:
            self._pending, self.interrupted = False, True
            self._previous(signal.SIGINT, None)

    async def exposed(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run ``work`` with interrupts allowed."""
        was_open = self._open
        try:
            self._open = True
            if self._pending:
                self._deliver(signal.SIGINT, None)
            return await work()
        finally:
            self._open = was_open  # a bare store: Python runs no signal handler between the raise and here

    def call_exposed(self, work: Callable[[], T]) -> T:
        """Call a plain function with interrupts allowed.

        A ``with`` block's exit could itself be interrupted.
        """
        was_open = self._open
        try:
            self._open = True
            if self._pending:
                self._deliver(signal.SIGINT, None)
            return work()
        finally:
            self._open = was_open

    def call_blocking(self, work: Callable[[], T]) -> T:
        """Allow interrupts during a wait that blocks the event loop, which no cancellation could end."""
        self._blocks = True
        try:
            return self.call_exposed(work)
        finally:
            self._blocks = False

    def lets_through(self, frame: FrameType | None) -> bool:
        """Whether a signal's handler may raise an exception in this frame."""
        return self._open and not _is_in_hook(frame)

    def raise_if_swallowed(self, *, awaits: bool) -> None:
        """Stop for an interrupt that the user's code caught. Where that ``awaits``, its event loop does."""
        if self.interrupted and not awaits:
            raise KeyboardInterrupt

    async def heard(self) -> None:
        """Let the event loop turn, so that an interrupt, which becomes a cancellation there, is not lost."""
        if self.interrupted:
            import asyncio

            for _ in range(_LOOP_TURNS):
                await asyncio.sleep(0)

    def _handle(self, number: int, frame: FrameType | None) -> object:
        if _is_in_hook(frame) or (frame and frame.f_globals.get("__name__") in _WEAK_CONTAINERS):
            return _ResendSignal()
        if self._open or (self._gives_way and self._pending):
            self._deliver(number, frame)
        else:
            self._pending = True
        return None

    def _deliver(self, number: int, frame: FrameType | None) -> None:
        self._pending, self.interrupted = False, True
        if self._outer:
            self._outer._deliver(number, frame)
        else:
            self._previous(number, frame)
        if self._blocks:
            raise KeyboardInterrupt


@contextmanager
def blocking() -> Iterator[Callable[[], None]]:
    """A context for a wait that blocks the event loop.

    Yields a function that raises if the wait should end.
    """
    shield = _innermost()
    with Shield() as own:

        def check() -> None:
            if own._pending or (shield and shield.interrupted):
                raise KeyboardInterrupt

        if shield is None:  # whoever owns the signal decides what it means
            own._open = True
        yield check


def _is_in_hook(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code not in _HOOKS:
        frame = frame.f_back
    return frame is not None


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _innermost() -> Shield | None:
    owner = getattr(_signal.getsignal(signal.SIGINT), "__self__", None)
    return owner if isinstance(owner, Shield) and _on_main_thread() else None
