"""The signal handlers through which the helper makes the cell's thread log its lines for a burst."""

from __future__ import annotations

import _thread
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

from perfnb.collect.syscalls.perf.line_log import LineLog, is_logging

_TIMERS = ("SIGALRM", "SIGVTALRM", "SIGPROF")


class SignalHandlers:
    """On SIGURG from the helper, starts the line log. SIGINT is kept out of the log's trace function."""

    def __init__(self, mark: Callable[[int], object]) -> None:
        self._mark = mark
        self._log: LineLog | None = None
        self._interrupts: _DeferredInterrupts | None = None
        self._installed = False

    def install(self, cell: Iterable[CodeType], others: Iterable[CodeType]) -> int:
        """Install the handlers and return the log's address, or 0 if the signal is already in use."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or not _is_free(signal.getsignal(signal.SIGURG)):
            return 0
        self._installed = True
        try:
            self._log = self._log or LineLog(self._mark)
            signal.signal(signal.SIGURG, self._start_logging)
        except (OSError, ValueError):  # no memory for the log, or a sub-interpreter
            return 0
        signal.siginterrupt(signal.SIGURG, False)
        if callable(handler := signal.getsignal(signal.SIGINT)):
            self._interrupts = _DeferredInterrupts(handler)
            signal.signal(signal.SIGINT, self._interrupts)
        self._log.cell_codes = set(map(id, _with_inner(cell)))
        self._log.other_codes = set(map(id, others))
        return self._log.address

    def end_burst(self) -> None:
        if self._installed and self._log:
            self._log.cell_codes = set()
            self._log.stop()

    def close(self) -> None:
        self.end_burst()
        with suppress(ValueError):  # from another thread; the handlers now change nothing
            if self._installed and signal.getsignal(signal.SIGURG) == self._start_logging:
                signal.signal(signal.SIGURG, signal.SIG_DFL)
            if self._interrupts and signal.getsignal(signal.SIGINT) is self._interrupts:
                signal.signal(signal.SIGINT, self._interrupts.handler)
        self._installed, self._interrupts = False, None

    def _start_logging(self, _: int, frame: FrameType | None) -> None:
        try:
            if not self._log or is_logging(frame):
                return
            if self._has_raising_handler():
                self._log.stop()
            else:
                self._log.start(frame)
        except RecursionError:  # the cell is near its limit, which it might never have reached
            return

    def _has_raising_handler(self) -> bool:
        """Whether the code has a handler of its own that is likely to raise, as for a time-out."""
        handlers = [signal.getsignal(getattr(signal, name)) for name in ("SIGINT", *_TIMERS)]
        return any(callable(handler) and handler is not self._interrupts for handler in handlers)


class _Resend(dict[int, None]):
    """Makes a signal pending when it is indexed. After a plain call, Python would handle it at once."""

    __missing__ = staticmethod(_thread.interrupt_main)


class _DeferredInterrupts:
    """Keeps an interrupt out of the trace function.

    That runs where Python itself never raises: between a block and its ``__exit__`` or ``finally``.
    """

    def __init__(self, handler: Callable[[int, FrameType | None], Any]) -> None:
        self.handler, self._resend = handler, _Resend()

    def __call__(self, number: int, frame: FrameType | None) -> Any:
        return self._resend[number] if is_logging(frame) else self.handler(number, frame)


def _is_free(handler: object) -> bool:
    """Whether the signal is free to use. A cell may have put back the handler of an earlier check."""
    return handler == signal.SIG_DFL or isinstance(getattr(handler, "__self__", None), SignalHandlers)


def _with_inner(codes: Iterable[CodeType]) -> Iterator[CodeType]:
    for code in codes:
        yield code
        yield from _with_inner(const for const in code.co_consts if isinstance(const, CodeType))
