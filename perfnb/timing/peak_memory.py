"""The peak memory of a variant, from a rerun under tracemalloc and one under the native meters."""

import gc
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

from perfnb.collect.malloc.counter import is_glibc
from perfnb.collect.memory import AllocatedPeak, NativePeak, NativeUse
from perfnb.collect.workers import WorkersPeak, children_cpu_seconds
from perfnb.forking.threads import ThreadWatch
from perfnb.model.measurement import Memory
from perfnb.model.reasons import Kind, Reason
from perfnb.render.reasons import explain
from perfnb.sandbox.hooks import listen
from perfnb.sandbox.native_code import (
    CalledPackages,
    Libraries,
    has_native_code,
    libraries_of,
    unknown_packages,
)
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.workload import Step, Workload
from perfnb.timing.instruments import Instruments
from perfnb.timing.observe import CodeRaised

# What the kernel's own threads, and the rounding of blocks and pages, may add to a figure.
_COUNTED_NOISE_BYTES, _RESIDENT_NOISE_BYTES = 2**15, 2**17
_THREAD_NOISE_NS = 200_000
_LISTENING_SECONDS = 0.25
_POOL_PACKAGES = ("concurrent", "joblib", "multiprocessing")


def real_run_meter(sandbox: Sandbox, instruments: Instruments) -> NativePeak:
    """A meter that the run cannot notice, and that gives a lower bound."""
    if instruments.in_copy:
        return NativePeak(in_copy=True)
    if instruments.options.once:  # nothing has looked at what the code reaches
        return NativePeak(workers=WorkersPeak(expects_more="multiprocessing" in sys.modules))
    return NativePeak(workers=WorkersPeak(expects_more=any(map(sandbox.reaches, _POOL_PACKAGES))))


class TracedUse(NamedTuple):
    """The memory use of a run under tracemalloc."""

    allocated: int
    may_have_native: bool
    """Whether native code may have allocated more."""


class UntracedUse(NamedTuple):
    """The memory use of a run under the native meters."""

    native: NativeUse
    has_unwatched: bool
    """Whether it used an allocator that shows only in resident memory."""
    gap: Reason | None
    """Why an allocator could not be seen."""


Metered = TracedUse | UntracedUse


async def measure_peak(metered: Callable[[bool], Awaitable[Any]]) -> Memory:
    """Measure a variant's peak memory. ``metered`` makes a ``MeteredRun``, with tracemalloc or without."""
    traced: TracedUse = await metered(True)
    peak = traced.allocated
    if not traced.may_have_native:
        return Memory(peak, lower_bound=False)
    untraced: UntracedUse = await metered(False)
    native = untraced.native if untraced.has_unwatched else untraced.native.without_slack(peak)
    if native.counted > peak + _COUNTED_NOISE_BYTES:
        peak = native.counted
    if native.peak > peak + _RESIDENT_NOISE_BYTES:
        peak = native.peak
    return Memory(
        peak, lower_bound=untraced.gap is not None, gap=explain(untraced.gap) if untraced.gap else ""
    )


class MeteredRun:
    """One rerun, from the state that is in place. ``step`` returns only once the workload's work is done."""

    def __init__(self, workload: Workload, step: Step, sandbox: Sandbox, instruments: Instruments) -> None:
        self._workload, self._step, self._sandbox, self._instruments = workload, step, sandbox, instruments
        self._is_unguarded = instruments.in_copy or instruments.options.repeat
        """Whether it may run unknown code, or hand work to other processes."""
        self._called = CalledPackages()
        self._used_threads = False

    async def run(self, traces_allocations: bool) -> Metered:
        return await (self._with_tracemalloc() if traces_allocations else self._with_native_meters())

    async def _with_tracemalloc(self) -> TracedUse:
        allocations, meter = AllocatedPeak(), NativePeak(in_copy=self._instruments.in_copy)
        meter.start()
        try:
            allocated = await self._take_step(allocations, listens=False)
        finally:
            allocations.close()  # an interrupt may have cut `stop` short
            use = meter.stop()
        is_plain = is_glibc() and not (
            meter.allocators or meter.has_threaded_library or meter.resident.is_polled
        )
        # Native allocations, or only tracemalloc's own tables? A run without it tells.
        has_grown = use.resident > allocated + _RESIDENT_NOISE_BYTES
        return TracedUse(allocated, has_grown or self._is_unguarded or self._used_threads or not is_plain)

    async def _with_native_meters(self) -> UntracedUse:
        has_children, before = self._instruments.options.repeat, children_cpu_seconds()
        # Or the run would reuse what an earlier one's threads are still freeing, or what its garbage holds.
        ThreadWatch()
        gc.collect(1)
        workers = WorkersPeak(expects_more=True) if has_children else None
        meter = NativePeak(counts=True, workers=workers, in_copy=self._instruments.in_copy)
        meter.start()
        try:
            await self._take_step(None, listens=self._is_unguarded)
        finally:
            use = meter.stop()
        unwatched = (package for package, each in meter.allocators.items() if not each.watch)
        has_unwatched = use.resident > use.counted + _RESIDENT_NOISE_BYTES and any(map(self._uses, unwatched))
        if has_children and children_cpu_seconds() > before:
            return UntracedUse(use, has_unwatched, Reason(Kind.MEMORY_IN_OTHER_PROCESSES))
        return UntracedUse(use, has_unwatched, next(self._gaps(meter, use), None))

    def _gaps(self, meter: NativePeak, use: NativeUse) -> Iterator[Reason]:
        if meter.resident.is_polled or not is_glibc():
            yield from (
                Reason(Kind.NATIVE_MEMORY_NEEDS_LINUX, each) for each in sorted(self._libraries.known)
            )
        if use.malloc is None and self._used_threads:
            yield from (Reason(Kind.MALLOC_NOT_COUNTED, each) for each in sorted(self._libraries.known))
        for package in filter(has_native_code, sorted(meter.unreleased)):
            if self._uses(package):
                yield Reason(Kind.ALLOCATOR_NOT_EMPTIED, package)
        suspects = self._called.packages | unknown_packages(self._sandbox.rerun_blockers)
        for package in filter(has_native_code, sorted(suspects)):
            if package in self._libraries.unknown:
                yield Reason(Kind.ALLOCATOR_UNSEEN, package)

    def _uses(self, package: str) -> bool:
        """Whether this variant uses a package.

        The sandbox covers all variants, so that takes a separate walk.
        """
        may_use = package in self._called.packages or self._sandbox.reaches(package)
        return may_use and package in self._libraries.known

    @cached_property
    def _libraries(self) -> Libraries:
        return libraries_of(self._workload, self._called.packages)

    async def _take_step(self, allocations: AllocatedPeak | None, *, listens: bool) -> int:
        """Run the step, and return tracemalloc's peak."""
        with self._noting_threads():
            return await self._instruments.shield.exposed(partial(self._call, allocations, listens))

    async def _call(self, allocations: AllocatedPeak | None, listens: bool) -> int:
        with ExitStack() as undo:
            if listens:
                listen(self._called, undo, _LISTENING_SECONDS)
            try:
                if allocations:
                    allocations.start()
                value = self._step.call()
                self._kept = await value if self._step.awaits else value  # resident when the peak is read
            except BaseException as error:
                raise CodeRaised(error) from None
            finally:
                allocated = allocations.stop() if allocations else 0
        return allocated

    @contextmanager
    def _noting_threads(self) -> Iterator[None]:
        before = time.process_time_ns() - time.thread_time_ns()
        yield
        others_ns = time.process_time_ns() - time.thread_time_ns() - before
        is_main = threading.current_thread() is threading.main_thread()
        self._used_threads = others_ns > _THREAD_NOISE_NS or not is_main
