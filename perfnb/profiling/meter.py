"""Measuring one run of one cell: its lines, time, memory and I/O."""

import time
from collections.abc import Callable, Collection, Mapping
from types import CodeType, FrameType
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from perfnb.collect.lines.memory import MIN_BYTES, MemoryMeter
from perfnb.collect.lines.sampler import LineSampler
from perfnb.collect.lines.tally import Tally
from perfnb.collect.lines.ticker import Ticker
from perfnb.collect.resident import Resident
from perfnb.collect.usage import Traffic, cpu_seconds, process_traffic, thread_traffic
from perfnb.model.cells import CellCost, Ending
from perfnb.model.lines import LineCost
from perfnb.profiling.cell_files import CellFiles
from perfnb.profiling.cell_log import CellRun
from perfnb.profiling.memory_track import MemoryTrack
from perfnb.sandbox.origin import looks_like_users

MAX_SOURCE = 10_000
_RUNNERS = ("run_code", "run_cell_async", "run_cell")
"""The functions that run a cell. Their callers, such as the `ipython` script, are not part of it."""
_MIN_MAPPED_BYTES = 8_000_000  # a first call into a library pages in a few MB of its code
_CHECKPOINT_SECONDS, _CHECKPOINT_GROWTH = 1.0, 1.25


def warm_up() -> None:
    """Load what measuring needs, which would otherwise count in the first cell's time and memory."""
    meter = MemoryMeter(looks_like_users)
    meter.start()
    meter.stop(Tally())


class CellMeter:
    """Measures one cell, from construction until ``finish``."""

    def __init__(
        self,
        shell: Any,
        files: CellFiles,
        source: str,
        ticker: Ticker,
        checkpoint: Callable[[CellRun], None] | None,
    ) -> None:
        """``checkpoint`` is given the run so far, every second and whenever memory has grown much."""
        self._files, self._source, self._checkpoint = files, source[:MAX_SOURCE], checkpoint
        self._roots = [getattr(InteractiveShell, name).__code__ for name in _RUNNERS]
        self._history = getattr(getattr(shell.history_manager, "save_thread", None), "native_id", None)
        self._namespace, self._task = shell.user_global_ns, _current_task()
        self._sampler: LineSampler | None = None
        self._rows: list[LineCost] = []
        self._samples, self._checking_seconds = 0, 0.0
        self._ticker = ticker
        self._began = self._saved_at = self._paused_at = time.perf_counter()
        self._memory = MemoryTrack(self._began)
        self._saved_bytes = self._memory.latest.now
        self._cpu, self._traffic = cpu_seconds(), self._cell_traffic()
        self._sample(ticker)

    def expect(self, code: CodeType, namespace: Mapping[str, object]) -> None:
        """Register a statement before it runs: it may be gone before the sampler's thread gets a turn."""
        if self._sampler:
            self._sampler.expect(code, namespace)

    def pause(self) -> None:
        self._stop_sampling()
        self._paused_at = time.perf_counter()
        self._checking_seconds += 1e-9  # what it misses from now on is not zero, even if it never resumes

    def resume(self, ticker: Ticker) -> None:
        self._checking_seconds += time.perf_counter() - self._paused_at
        self._memory.read()
        self._sample(ticker)

    def finish(self, ending: Ending) -> CellRun:
        self._checkpoint = None
        if self._sampler:
            self._sampler.pause()
        totals = self._totals()
        self._stop_sampling()
        return self._run(ending, totals, self._rows, self._samples)

    def _sample(self, ticker: Ticker) -> None:
        self._meter = _TickingMeter(self._tick, self._memory, self._namespace, self._roots)
        self._sampler = LineSampler(looks_like_users, roots=self._roots, meter=self._meter, ticker=ticker)
        self._sampler.start()

    def _stop_sampling(self) -> None:
        sampler, self._sampler = self._sampler, None
        if not sampler:
            self._memory.read()
        else:
            tally = sampler.stop()
            self._rows += self._files.as_typed(tally.profile()).rows
            self._samples += tally.samples

    def _tick(self) -> None:
        """Take a periodic reading. It runs on the sampler's thread."""
        size, sampler = self._memory.read(), self._sampler
        if sampler and self._task and (frame := _awaiting_frame(self._task)):
            sampler.follow(frame)
        is_late = time.perf_counter() - self._saved_at > _CHECKPOINT_SECONDS
        if (
            sampler
            and (save := self._checkpoint)
            and (is_late or size > self._saved_bytes * _CHECKPOINT_GROWTH)
        ):
            lines = self._files.as_typed(sampler.so_far.profile())
            rows, samples = [*self._rows, *lines.rows], self._samples + lines.samples
            save(self._run("unfinished", self._totals(), rows, samples))
            self._saved_at, self._saved_bytes = time.perf_counter(), size

    def _totals(self) -> tuple[float, float, Traffic | None]:
        sampling = sampler.cpu_seconds if (sampler := self._sampler) else 0.0
        seconds, cpu = time.perf_counter() - self._began, cpu_seconds() - self._cpu - sampling
        now = self._cell_traffic()
        return seconds, max(0.0, cpu), now.minus(self._traffic) if now and self._traffic else None

    def _cell_traffic(self) -> Traffic | None:
        """The cell's I/O, excluding what the sampler and IPython's history read and write."""
        total = process_traffic()
        return total and total.minus(thread_traffic(self._history)).minus(self._ticker.traffic())

    def _run(
        self, ending: Ending, totals: tuple[float, float, Traffic | None], rows: list[LineCost], samples: int
    ) -> CellRun:
        seconds, cpu, traffic = totals
        peak, retained, timeline = self._memory.so_far()
        allocated = self._meter.total.peak if self._meter.total else 0  # warm pools take no new pages
        is_whole = not self._checking_seconds  # a check's copies and reruns are not the cell's
        mapped = self._memory.mapped_bytes if self._memory.mapped_bytes >= _MIN_MAPPED_BYTES else 0
        cost = CellCost(
            self._files.number,
            self._source,
            seconds,
            cpu,
            peak_bytes=max(peak, allocated if allocated >= MIN_BYTES else 0) if is_whole else None,
            retained_bytes=retained,
            read_bytes=traffic.read + mapped if traffic and is_whole else None,
            written_bytes=traffic.written if traffic and is_whole else None,
            checking_seconds=min(seconds, self._checking_seconds),
            ending=ending,
        )
        return CellRun(cost, tuple(rows), samples, timeline)


class _TickingMeter(MemoryMeter):
    """A memory meter that forwards the sampler's ticks, and shares the readings of the cell's track."""

    def __init__(
        self, on_tick: Callable[[], None], track: MemoryTrack, namespace: object, roots: Collection[CodeType]
    ) -> None:
        super().__init__(looks_like_users, namespaces=[namespace], roots=roots)
        self._on_tick, self._track = on_tick, track

    def tick(self) -> None:
        super().tick()
        self._on_tick()

    def stop(self, tally: Tally) -> None:
        self._track.read()
        super().stop(tally)

    def _read_resident(self) -> Resident:
        return self._track.latest


def _current_task() -> Any:
    import asyncio

    try:
        return asyncio.current_task()
    except RuntimeError:  # no event loop is running
        return None


def _awaiting_frame(task: Any) -> FrameType | None:
    """The user's innermost frame among those that are suspended."""
    found, coroutine = None, task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        found = frame if looks_like_users(frame.f_globals) else found
        coroutine = coroutine.cr_await
    return found
