"""Which configuration is running, and how long it may take."""

from __future__ import annotations

import ctypes
import math
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.interrupts import Shield
from perfnb.timing.local_runner import LocalRunner
from perfnb.tuning.job import Job

ORACLE, NOBODY = -1, -2
"""In place of a configuration's index: the reference function, and nothing at all."""

_SLOWDOWN = 50
_AGAIN_SECONDS, _LONGEST_SECONDS = 0.1, 1e8


class Board(ctypes.Structure):
    """What is running. A forked copy keeps it in memory that the kernel can read, even after a crash."""

    _fields_ = (
        ("index", ctypes.c_int64),
        ("limit", ctypes.c_double),
        ("deadline", ctypes.c_double),  # by time.monotonic, and 0 between steps
        ("reference_seconds", ctypes.c_double),
    )


BOARD_BYTES = ctypes.sizeof(Board)


class TrialLost(Exception):
    """A configuration hung or crashed, and so left no exception of its own."""


class TimedOut(BaseException):
    """Raised inside the user's code. Like an interrupt, it passes through ``except Exception``."""

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.reason = Reason(Kind.TRIAL_TIMED_OUT, limit=limit)


class TrialWatch:
    """Times each step: a set-up, a checked run or a sample. This one stops a step in this very process."""

    grace_seconds = 60.0
    """Added to the default limit. Long, since others may need to compile what the reference did not."""
    allows_unknown_code = False

    def __init__(self, job: Job, shield: Shield) -> None:
        self.lost: dict[int, Reason] = {}
        """By index: those that hung or crashed, and must not run again."""
        self.board = Board(NOBODY)
        self._job, self._shield = job, shield
        self._indices = {each.position: index for index, each in enumerate(job.configurations)}
        self._spent: dict[int, float] = defaultdict(float)

    def index_of(self, position: int) -> int:
        return self._indices[position]

    def obstacles(self, reasons: Iterable[Reason]) -> list[Reason]:
        """Those of them that stand in the way of a rerun here."""
        return [
            each for each in reasons if not (self.allows_unknown_code and each.kind is Kind.UNKNOWN_LIBRARY)
        ]

    def limit(self, index: int) -> float:
        given, reference = self._job.settings.trial_timeout, self.board.reference_seconds
        if index == ORACLE or not (given or reference):
            return self._limit_without_reference()
        return given or self.grace_seconds + _SLOWDOWN * reference

    @contextmanager
    def step(self, index: int) -> Iterator[None]:
        board, began = self.board, time.monotonic()
        board.index, board.limit = index, self.limit(index)
        board.deadline = began + board.limit
        try:
            with self._enforcing(board.limit):
                yield
        finally:
            board.deadline = 0.0
            self._spent[index] += time.monotonic() - began

    def note_first_run(self, index: int, runner: LocalRunner) -> None:
        """Set the default limit from the first configuration that completes a run."""
        if index != ORACLE and not self.board.reference_seconds:
            self.board.reference_seconds = self._spent[index]

    def _limit_without_reference(self) -> float:
        return math.inf

    @contextmanager
    def _enforcing(self, limit: float) -> Iterator[None]:
        def ring(number: int, frame: FrameType | None) -> None:
            if self._shield.lets_through(frame):
                raise TimedOut(limit)

        # In code that awaits, the exception would land in the event loop.
        if limit > _LONGEST_SECONDS or self._job.awaits or not _is_alarm_free():
            yield
            return
        signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, limit, _AGAIN_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            if signal.getsignal(signal.SIGALRM) is ring:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _is_alarm_free() -> bool:
    return (
        hasattr(signal, "setitimer")
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL
        and not signal.getitimer(signal.ITIMER_REAL)[0]
    )
