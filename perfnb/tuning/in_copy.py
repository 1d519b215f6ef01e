"""The side of a search that runs in a forked copy. What must change the world is asked of the kernel."""

from __future__ import annotations

import mmap
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from perfnb import adapters
from perfnb.forking.confinement import confine
from perfnb.forking.copy import CopyFailed, ask_parent
from perfnb.forking.threads import called_absent_threads
from perfnb.model.reasons import Kind, Reason
from perfnb.timing.driving import finish
from perfnb.timing.local_runner import LocalRunner
from perfnb.tuning.errors import Failed, SideEffect
from perfnb.tuning.faults import has_cuda_context
from perfnb.tuning.job import DEFAULT_SECONDS
from perfnb.tuning.runner import ConfigurationRunner
from perfnb.tuning.shared_state import SharedState
from perfnb.tuning.trial_watch import BOARD_BYTES, ORACLE, Board, TrialWatch

Task = Callable[[SharedState], Awaitable[Any]]


class CopyWatch(TrialWatch):
    """Tells the kernel what is running. The kernel kills the copy if that takes too long."""

    grace_seconds = 10.0

    def __init__(self, shared: SharedState, fd: int, *, confined: bool) -> None:
        super().__init__(shared.job, shared.instruments.shield)
        self.lost, self.allows_unknown_code = shared.watch.lost, confined
        memory = mmap.mmap(fd, 0)
        self.board, self.has_run = Board.from_buffer(memory), memoryview(memory)[BOARD_BYTES:]
        """In memory that the kernel shares. ``has_run`` tells, by index, who has had a first run."""
        self.keeps_times = True
        self._threaded = _threaded_libraries()

    def note_first_run(self, index: int, runner: LocalRunner) -> None:
        """Raises ``CopyFailed`` where the times of this copy would not be the kernel's."""
        super().note_first_run(index, runner)
        for package in sorted(_threaded_libraries() - self._threaded):
            raise CopyFailed(Reason(Kind.NEEDS_OWN_THREADS, package))
        if has_cuda_context():
            raise CopyFailed(Reason(Kind.NEEDS_GPU))
        if index == ORACLE:
            return
        self.has_run[index] = True
        trace = runner.first and runner.first.run.syscalls
        woke = trace and trace.by_name()["futex"] and ask_parent("call", called_absent_threads, trace)
        if self.keeps_times and (runner.used_threads or woke):
            raise CopyFailed(Reason(Kind.SEARCH_USES_THREADS))

    def _limit_without_reference(self) -> float:
        return max(DEFAULT_SECONDS, self._job.max_seconds)

    @contextmanager
    def _enforcing(self, limit: float) -> Iterator[None]:
        yield


def perform(task: Task, shared: SharedState, fd: int, *, confined: bool) -> Any:
    """In a new copy: set the search up to run here, and return what the task does."""
    instruments = shared.instruments
    instruments.enter_copy()
    shared.job = replace(
        shared.job,
        progress=lambda progress: ask_parent("progress", progress),
        timing_turn=_kernels_turn,
        outside=lambda *call: ask_parent("call", *call),
    )
    shared.watch = CopyWatch(shared, fd, confined=confined)
    instruments.open_tracer()
    if confined:
        confine()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # the kernel passes its interrupts on

    async def shielded() -> Any:
        instruments.shield.__enter__()  # for good: a late interrupt must not cost the answer
        return await task(shared)

    return finish(shielded(), awaits=shared.job.awaits)


async def rehearse(shared: SharedState) -> None:
    """Show that the first run has no side effect, whatever its set-up does. Or raise ``CopyFailed``."""
    _without_times(shared)
    for configuration in shared.job.configurations:
        with suppress(Failed):
            runner = await ConfigurationRunner(shared, configuration).set_up()
            confine()
            await runner.run(learn=False)
            return


async def screen(shared: SharedState, deadline: float) -> None:
    """Run each configuration once that never has, so that those that hang or crash do so now."""
    watch = _without_times(shared)
    for index, configuration in enumerate(shared.job.configurations):
        if time.perf_counter() > deadline:
            return
        if watch.has_run[index]:
            continue
        runner = ConfigurationRunner(shared, configuration)
        with suppress(Failed, SideEffect):
            await runner.set_up()
            await runner.run(learn=False)
        watch.has_run[index] = True
        if runner.effect:
            return
        runner.release()


def _without_times(shared: SharedState) -> CopyWatch:
    assert isinstance(shared.watch, CopyWatch)
    shared.watch.keeps_times = False
    return shared.watch


def _threaded_libraries() -> set[str]:
    return {adapter.package for adapter in adapters.loaded() if not adapter.survives_fork}


@contextmanager
def _kernels_turn(on_wait: Callable[[], None]) -> Iterator[Reason | None]:
    note = ask_parent("take_turn")
    try:
        yield note
    finally:
        ask_parent("end_turn")
