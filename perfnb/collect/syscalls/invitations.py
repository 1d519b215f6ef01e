"""Letting the helper ask the cell's thread, by a signal, to log its lines for a burst."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FrameType

from perfnb.collect.syscalls.helper.line_log import LineLog


class Invitations:
    def __init__(self, mark: Callable[[int], object]) -> None:
        self._log = LineLog(mark)
        self._listening = False

    def listen(self, cell: Iterable[CodeType], others: Iterable[CodeType]) -> int:
        """The log's address, or 0 where the signal is not ours to use."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGURG) != signal.SIG_DFL:
            return 0
        self._log.cell_codes = set(map(id, _with_inner(cell)))
        self._log.other_codes = set(map(id, others))
        try:
            signal.signal(signal.SIGURG, self._accept)
        except ValueError:  # a sub-interpreter
            return 0
        self._listening = True
        return self._log.address

    def end_burst(self) -> None:
        if self._listening:
            self._log.cell_codes = set()
            self._log.stop()

    def close(self) -> None:
        self.end_burst()
        if self._listening and signal.getsignal(signal.SIGURG) == self._accept:
            with suppress(ValueError):  # from another thread; the handler now does nothing
                signal.signal(signal.SIGURG, signal.SIG_DFL)
        self._listening = False

    def _accept(self, _: int, frame: FrameType | None) -> None:
        try:
            self._log.start(frame)
        except RecursionError:  # the cell is near its limit, which it might never have reached
            return


def _with_inner(codes: Iterable[CodeType]) -> Iterator[CodeType]:
    for code in codes:
        yield code
        yield from _with_inner(const for const in code.co_consts if isinstance(const, CodeType))
