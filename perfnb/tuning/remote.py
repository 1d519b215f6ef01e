"""Handing configurations to a Dask client or a ``concurrent.futures`` executor."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from perfnb.model.exceptions import described
from perfnb.model.reasons import Kind, Reason, quoted
from perfnb.tuning.faults import WorkerDeviceLost
from perfnb.tuning.settings import Settings
from perfnb.tuning.space import Configuration
from perfnb.tuning.trial_log import TrialLog
from perfnb.tuning.worker import DeviceFailure, Screened, lost_to, screen

Batch = Sequence[Configuration]

_TASKS, _LARGEST_BATCH = 64, 8
_UNKNOWN_WORKERS = 32
_MAX_REPLACEMENTS = 50


class Dispatcher:
    """Sends batches to workers. A lost batch is split and sent again, to find the one at fault."""

    def __init__(
        self, executor: Any, payload: bytes, log: TrialLog, reference: Configuration, settings: Settings
    ) -> None:
        self._log, self._anchor = log, reference.position
        self._settings = settings
        self._payload: Any = payload
        self._window: int = getattr(executor, "_max_workers", None) or _UNKNOWN_WORKERS
        if hasattr(executor, "get_executor"):  # Dask
            self._window = max(_UNKNOWN_WORKERS, 2 * sum(executor.nthreads().values()))
            # Sent once. Unlike scattered data, a task's result comes back after its worker is lost.
            self._payload = executor.submit(bytes, payload, pure=False)
            executor = executor.get_executor(pure=False)
        self._executor = executor
        self._running: dict[Future[Screened], tuple[Batch, bool]] = {}
        self._suspects: deque[Configuration] = deque()
        self._undo = ExitStack()
        self._replacements = 0

    def run(self, configurations: Batch, deadline: float, report: Callable[[str], None]) -> Reason | None:
        """Returns why some configurations were left untried, if any were."""
        size = max(1, min(_LARGEST_BATCH, len(configurations) // _TASKS))
        waiting = deque(configurations[start : start + size] for start in range(0, len(configurations), size))
        with self._undo:
            try:
                while waiting or self._suspects or self._running:
                    if time.perf_counter() > deadline:
                        return self._settings.out_of_time
                    if refusal := self._fill(waiting):
                        return refusal
                    for future in wait(self._running, 0.1, FIRST_COMPLETED).done:
                        self._collect(future, *self._running.pop(future))
                    report("waiting for the workers")
            finally:
                for future in self._running:
                    future.cancel()
        return None

    def _fill(self, waiting: deque[Batch]) -> Reason | None:
        """Submit more work. A suspect runs alone, since one dead worker breaks a whole process pool."""
        try:
            if self._suspects and not self._running:
                self._submit([self._suspects[0]], alone=True)
                self._suspects.popleft()
            while waiting and not self._suspects and len(self._running) < self._window:
                if any(alone for _, alone in self._running.values()):
                    break
                self._submit(waiting[0], alone=False)
                waiting.popleft()
        except Exception as error:
            if self._running:
                return None  # what they end with comes first
            if not (isinstance(error, BrokenExecutor) and self._replace_pool()):
                return Reason(Kind.EXECUTOR_REFUSED, detail=described(error))
        return None

    def _submit(self, batch: Batch, *, alone: bool) -> None:
        future = self._executor.submit(screen, self._payload, [each.position for each in batch])
        self._running[future] = batch, alone

    def _replace_pool(self) -> bool:
        pool: Any = self._executor
        if type(pool) is not ProcessPoolExecutor or self._replacements > _MAX_REPLACEMENTS:
            return False
        if not self._replacements:
            self._log.notes.append(
                "A worker's death broke the process pool, so a temporary one finished the sweep."
            )
        self._replacements += 1
        like: Any = pool
        self._executor = ProcessPoolExecutor(
            like._max_workers, like._mp_context, like._initializer, like._initargs
        )
        self._undo.callback(self._shut_down, self._executor)
        return True

    def _shut_down(self, pool: ProcessPoolExecutor) -> None:
        """Waits if it is idle: its thread's last calls would pass for a side effect of the next run."""
        pool.shutdown(wait=not self._running, cancel_futures=True)

    def _collect(self, future: Future[Screened], batch: Batch, alone: bool) -> None:
        try:
            trials = future.result()
        except Exception as error:
            if len(batch) > 1 or (isinstance(error, BrokenExecutor) and not alone):
                self._suspects += batch
            else:
                self._log.record(batch[0], "error", lost_to(error))
            return
        if isinstance(trials, DeviceFailure):
            culprit = next((each for each in batch if each.position == trials.position), None)
            if culprit:
                self._log.record(culprit, "error", Reason(Kind.RAISED, detail=trials.reason))
            raise WorkerDeviceLost(
                f"the search stopped at {trials.reason}{f' in {culprit.name}' if culprit else ''}. A CUDA "
                "error of this kind ruins the device for the whole process, so restart the workers"
            )
        for configuration in batch:
            if isinstance(trials, Reason):
                self._log.record(configuration, "error", trials)
                continue
            trial = trials[configuration.position]
            self._log.record(configuration, trial.status, quoted(trial.reason))
            self._log.borrow(
                configuration.position, replace(trial, values=configuration.labels), self._anchor, 1.0
            )
