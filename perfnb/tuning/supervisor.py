"""Running a search in forked copies, so that a configuration that hangs or crashes costs only a copy."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Generic, TypeVar

from perfnb.checks.isolated_run import has_database_open
from perfnb.checks.placement import can_be_copied, why_no_real_run_in_copy, why_no_times_in_copy
from perfnb.collect.threads import user_threads
from perfnb.forking.copy import CopyFailed, ForkedCopy, Question
from perfnb.forking.libc import memory_file
from perfnb.forking.threads import has_native_workers
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.survey import only_libraries
from perfnb.tuning.faults import has_cuda_context
from perfnb.tuning.in_copy import Task, perform, rehearse, screen
from perfnb.tuning.job import DEFAULT_SECONDS, Progress
from perfnb.tuning.shared_state import SharedState
from perfnb.tuning.trial_watch import BOARD_BYTES, NOBODY, Board, TrialLost

T = TypeVar("T")

_LOOK_SECONDS, _INTERRUPT_SECONDS = 0.1, 3.0
_SCREENING_SHARE = 0.3


def why_in_kernel(shared: SharedState) -> Reason | None:
    """What is known, before any run, to keep a search out of a copy."""
    blockers = shared.sandbox.rerun_blockers
    if has_cuda_context():
        return Reason(Kind.NEEDS_GPU)
    if reason := why_no_real_run_in_copy(blockers) or why_no_times_in_copy(shared.sandbox, ()):
        return reason
    is_allowed = can_be_copied(blockers) if shared.job.options.repeat else only_libraries(blockers)
    return shared.sandbox.snapshot_error or (None if is_allowed else blockers[0])


class Supervisor(Generic[T]):
    """Starts and watches the copies. Each is blocked from side effects, unless an allowed one is needed."""

    def __init__(self, shared: SharedState, search: Callable[[SharedState, float], Awaitable[T]]) -> None:
        """In the copy, ``search`` is given the moment from which its time counts."""
        self.interrupt: KeyboardInterrupt | None = None
        self.last_progress: Progress | None = None
        self.began = self._first_began = time.perf_counter()
        """Later than the true start by the time that was spent waiting for what hung."""
        self._shared, self._job, self._search = shared, shared.job, search
        self._confined = True
        self._turn = ExitStack()

    def run(self) -> T:
        """Return the search's result. Raises ``CopyFailed`` if it must run in the kernel instead."""
        self._fd = memory_file("perfnb-search")
        try:
            os.ftruncate(self._fd, BOARD_BYTES + len(self._job.configurations))
            return self._search_in_copies()
        finally:
            os.close(self._fd)

    def _search_in_copies(self) -> T:
        needs_rehearsal = False
        while True:
            try:
                if needs_rehearsal:  # a first run that has a side effect must be the one that stands
                    self._in_copy(rehearse)
                    needs_rehearsal = False
                found: T = self._in_copy(lambda shared: self._search(shared, self.began))
                return found
            except TrialLost:
                if not needs_rehearsal:
                    self._screen()  # or each further loss would cost all the trials before it
            except CopyFailed as failure:
                if failure.reason.kind is Kind.SEARCH_USES_THREADS:
                    self._screen()
                if failure.reason.kind is not Kind.COPY_CONFINED or not self._may_lift_confinement():
                    raise
                self._confined, needs_rehearsal = False, not self._job.options.repeat

    def _may_lift_confinement(self) -> bool:
        """A copy cannot write to the files that the kernel has open."""
        return (
            self._confined and only_libraries(self._shared.sandbox.rerun_blockers) and not has_database_open()
        )

    def _screen(self) -> None:
        while not all(os.pread(self._fd, len(self._job.configurations), BOARD_BYTES)):
            deadline = self.began + _SCREENING_SHARE * self._job.max_seconds
            try:
                self._in_copy(partial(screen, deadline=deadline))
            except TrialLost:
                continue
            except CopyFailed:
                pass  # the search will meet the same, and knows what to do
            return

    def _in_copy(self, task: Task) -> Any:
        if self.interrupt:
            raise self.interrupt
        shared = self._shared
        os.pwrite(self._fd, bytes(Board(NOBODY, reference_seconds=self._board().reference_seconds)), 0)
        work = partial(perform, task, shared, self._fd, confined=self._confined)
        try:
            with self._turn, ForkedCopy(lambda _: work(), keep=[self._fd]) as copy:
                copy.send(None)
                return self._attend(copy)
        except CopyFailed as failure:
            if self.interrupt:
                raise self.interrupt from None
            if (index := self._board().index) == NOBODY or not (reason := self._blame(failure.reason)):
                raise
            shared.watch.lost[index] = reason
            raise TrialLost from None

    def _blame(self, reason: Reason) -> Reason | None:
        """What the configuration that ran last did, unless the copy itself may be the cause."""
        if reason.kind is Kind.TRIAL_TIMED_OUT:
            self.began = min(self.began + self._board().limit, self._first_began + DEFAULT_SECONDS)
            return reason
        if reason.kind is Kind.COPY_DIED:
            return Reason(Kind.TRIAL_CRASHED, detail=reason.detail)
        if reason.kind is Kind.COPY_HUNG and not (user_threads() or has_native_workers()):
            return Reason(Kind.TRIAL_DEADLOCKED)
        return None

    def _attend(self, copy: ForkedCopy) -> Any:
        """Answer the copy's questions until it gives its result."""
        shield, patience = self._shared.instruments.shield, math.inf
        while True:
            try:
                is_ready = shield.call_blocking(partial(copy.has_answer, _LOOK_SECONDS))
            except KeyboardInterrupt as interrupt:
                shield.interrupted = False
                if self.interrupt:
                    raise
                self.interrupt, patience = interrupt, time.monotonic() + _INTERRUPT_SECONDS
                copy.interrupt()
                continue
            if is_ready:
                if not isinstance(message := copy.receive(), Question):
                    return message
                copy.send(message.answered_by(self._services))
            if self.interrupt and time.monotonic() > patience:
                raise self.interrupt
            self._check_deadline()

    def _check_deadline(self) -> None:
        now, board = time.monotonic(), self._board()
        if 0 < board.deadline < now:
            raise CopyFailed(Reason(Kind.TRIAL_TIMED_OUT, limit=board.limit))

    def _board(self) -> Board:
        """Read, since a map would hold a descriptor for as long as any traceback held the map."""
        data = b""
        while data != (data := os.pread(self._fd, BOARD_BYTES, 0)):  # the copy may have been writing
            pass
        return Board.from_buffer_copy(data)

    @property
    def _services(self) -> dict[str, Callable[..., Any]]:
        job = self._job
        return {
            "call": job.outside,
            "progress": self._show,
            "take_turn": lambda: self._turn.enter_context(job.timing_turn(self._show_waiting)),
            "end_turn": self._turn.close,
        }

    def _show(self, progress: Progress) -> None:
        self.last_progress = progress
        self._job.progress(progress)

    def _show_waiting(self) -> None:
        last = self.last_progress or Progress("", 0, len(self._job.configurations))
        if last.text != (text := "waiting for another perfnb process"):
            self._show(last._replace(text=text))
