"""One interface to all the GPU collectors that a run needs."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from types import CodeType, FrameType
from typing import TYPE_CHECKING, NamedTuple

from perfnb import adapters
from perfnb.collect.gpu.cuda.collector import CudaCollector
from perfnb.collect.gpu.cuda.driver import load_driver
from perfnb.collect.gpu.cuda.waiting import device_waiter
from perfnb.collect.gpu.imports import CUDA_MODULES, WEBGPU_MODULE, ImportWatch
from perfnb.collect.gpu.merging import merge
from perfnb.model.gpu import GpuTrace

if TYPE_CHECKING:
    from perfnb.collect.gpu.webgpu.collector import WgpuCollector

Waiter = Callable[[], None]

NO_LIBRARY = "no GPU library (CuPy, PyTorch, Numba, wgpu) is in use"


class GpuSeen(NamedTuple):
    trace: GpuTrace | str
    """The trace, or why there is none."""
    waiters: tuple[Waiter, ...]
    """A function that waits, for each device that the run used or may have used."""


class GpuWatch:
    """Watches one run's GPU work. Without ``trace`` it only finds which devices a timing has to wait for."""

    def __init__(self, codes: Iterable[CodeType], *, trace: bool) -> None:
        self._cell = tuple(codes)
        self._codes = {id(code) for code in _nested(self._cell)}
        self._trace = trace
        self._thread = threading.get_ident()
        self._wgpu: WgpuCollector | None = None
        self._cuda: CudaCollector | None = None
        self._cuda_loaded = False
        self._undo = ExitStack()
        self._queued_work: dict[adapters.Adapter, Callable[[], bool]] = {}

    def start(self) -> None:
        names = {WEBGPU_MODULE, *CUDA_MODULES}
        loaded = sorted(names & sys.modules.keys())
        self._imports = ImportWatch(names.difference(loaded), self._imported)
        self._wait_for_earlier_work(loaded)
        self._queued_work = {adapter: adapter.watch_work(self._undo) for adapter in adapters.loaded()}
        for name in loaded:
            self._imported(name)

    def wait(self) -> None:
        """Wait until the devices have finished the run's work."""
        waits: list[Callable[[], object]] = [self._wgpu.wait] if self._wgpu and self._wgpu.waiters() else []
        if self._cuda_loaded and not isinstance(load_driver(), str):
            waits.append(device_waiter)  # finding the usable contexts waits for them, and never raises
        for wait in (*waits, *self._library_waiters()):
            _wait_for_device(wait)

    def stop(self) -> GpuSeen:
        self._imports.close()
        libraries = self._library_waiters()
        self._undo.close()
        wgpu = self._wgpu.stop() if self._wgpu else None
        cuda = self._cuda.stop() if self._cuda else None
        waiters: list[Waiter] = self._wgpu.waiters() if self._wgpu else []
        cuda_waiter = device_waiter() if self._cuda_loaded else None
        idle = isinstance(cuda, GpuTrace) and not (cuda.events or cuda.gap or cuda.blind)
        if cuda_waiter and not idle:
            waiters.append(cuda_waiter)
        waiters += libraries
        traces = [trace for trace in (cuda, wgpu) if isinstance(trace, GpuTrace)]
        causes = [cause for cause in (cuda, wgpu) if isinstance(cause, str)]
        if not self._trace:
            return GpuSeen("--trace left out gpu", tuple(waiters))
        # wgpu's counts alone would pass for the whole truth while CUDA works unseen.
        unseen = cuda if isinstance(cuda, str) and cuda_waiter else None
        return GpuSeen(merge(traces, unseen) if traces else "; ".join(causes) or NO_LIBRARY, tuple(waiters))

    def _library_waiters(self) -> list[Waiter]:
        """The wait functions of the libraries that queued work, or that the run imported and so may have."""
        tests = self._queued_work
        others = (each for each in adapters.loaded() if each.package != "wgpu")  # its collector knows more
        return [wait for each in others if each not in tests or tests[each]() for wait in each.waiters()]

    def _wait_for_earlier_work(self, loaded: list[str]) -> None:
        for wait in earlier_work_waiters():
            wait()
        if any(name in CUDA_MODULES for name in loaded):
            device_waiter()

    def _imported(self, name: str) -> None:
        if name == WEBGPU_MODULE:
            from perfnb.collect.gpu.webgpu.collector import start_collector

            self._wgpu = self._wgpu or start_collector(self._line)
            return
        self._cuda_loaded = True
        if self._cuda:
            self._cuda.library_imported()
        elif self._trace:
            self._cuda = CudaCollector(self._line, self._cell)
            self._cuda.start()

    def _line(self) -> int | None:
        """The calling thread's innermost line of the cell, or else the line that the cell is on."""
        line = self._line_in(sys._getframe())
        if line is None and threading.get_ident() != self._thread:
            return self._line_in(sys._current_frames().get(self._thread))
        return line

    def _line_in(self, frame: FrameType | None) -> int | None:
        while frame is not None and id(frame.f_code) not in self._codes:
            frame = frame.f_back
        return frame.f_lineno if frame else None


def earlier_work_waiters() -> list[Waiter]:
    """The wait functions for earlier work.

    A pool's forked worker gets none: its inherited devices would hang.
    """
    processes = sys.modules.get("multiprocessing")
    if processes and processes.parent_process() and processes.get_start_method() == "fork":
        return []
    return [wait for adapter in adapters.loaded() for wait in adapter.waiters()]


def _nested(codes: Iterable[CodeType]) -> Iterator[CodeType]:
    for code in codes:
        yield code
        yield from _nested(const for const in code.co_consts if isinstance(const, CodeType))


def _wait_for_device(wait: Callable[[], object]) -> None:
    """A flamegraph shows the samples under this function as waiting for the GPU."""
    wait()
