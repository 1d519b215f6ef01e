"""One run under the tracers."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable
from types import CodeType
from typing import Any, NamedTuple

from msgspec.structs import replace

from perfnb import adapters
from perfnb.collect.console import console_state
from perfnb.collect.counters import CounterWatch
from perfnb.collect.gpu.watch import GpuSeen, GpuWatch
from perfnb.collect.memory import ResidentPeak
from perfnb.collect.syscalls.tracer import SyscallTracer
from perfnb.collect.workers import worker_pids, workers_cpu_ns
from perfnb.model.gpu import GpuTrace
from perfnb.model.measurement import FirstRun, Memory
from perfnb.model.reasons import Kind, Reason
from perfnb.model.syscalls import FileUse
from perfnb.sandbox.footprint import Footprint
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.workload import Step

_IN_COPY = "it ran in a forked copy, which can use no GPU"
_DESCRIPTORS = {
    **dict.fromkeys(("open", "openat", "openat2", "dup", "socket", "eventfd2", "memfd_create"), 1),
    **dict.fromkeys(("epoll_create1", "inotify_init1", "timerfd_create", "pidfd_open"), 1),
    **dict.fromkeys(("pipe", "pipe2", "socketpair"), 2),
    "close": -1,
}


class CodeRaised(Exception):
    """Carries the user's exception through perfnb's coroutines, which would rewrite a StopIteration."""

    def __init__(self, error: BaseException) -> None:
        super().__init__()
        self.error = error
        self.observation: Observation | None = None
        """What the tracers saw of the run, if it was watched."""


class Observation(NamedTuple):
    run: FirstRun
    memory: Memory | None
    effects: tuple[Reason, ...]
    wrote_console: bool
    saw_writes: bool
    """Whether a trace or the I/O counters would have shown a write."""
    imported: bool
    gpu: GpuSeen
    files: FileUse | None = None

    @property
    def opened_descriptors(self) -> bool:
        """Whether the trace shows more descriptors opened than closed."""
        rows = self.run.syscalls.rows if self.run.syscalls else ()
        return sum(_DESCRIPTORS.get(row.syscall, 0) * (row.calls - (row.errors or 0)) for row in rows) > 0

    @property
    def gap(self) -> Reason | None:
        """Why the trace may lack side effects."""
        gap = self.run.syscalls and self.run.syscalls.gap
        return Reason(Kind.TRACE_INCOMPLETE, detail=gap) if gap else None

    @property
    def untraced_seconds(self) -> float:
        """An estimate of a rerun's time: without the tracer, and without first imports."""
        trace = self.run.syscalls
        # The imports' time holds the tracer's cost on their calls.
        spared = max(trace.overhead_seconds, trace.import_seconds) if trace else 0.0
        return max(self.run.seconds - spared, self.run.seconds / 100)


class Probe:
    """The instruments around one run: ``prepare``, ``start``, ``stop``, ``finish``."""

    def __init__(
        self, tracer: SyscallTracer | None, trace: Collection[str] = (), *, has_gpu: bool = True
    ) -> None:
        """``trace`` may name "memory" and "gpu". A forked copy must leave the devices alone."""
        self._has_gpu = has_gpu
        self.tracer = tracer
        self._resident = ResidentPeak() if "memory" in trace else None
        self._traces_gpu = "gpu" in trace
        self._gpu: GpuWatch | None = None
        self._counters: CounterWatch | None = None
        self._started = self._stopped = (0.0, 0.0)

    def prepare(self, codes: Collection[CodeType]) -> None:
        self._pid = os.getpid()
        self._console = console_state()
        self._footprint = Footprint()
        self._children_seconds = _children_seconds()
        if self._has_gpu:
            self._gpu = GpuWatch(codes, trace=self._traces_gpu)
            self._gpu.start()
        if self._resident:
            self._resident.start()
        own = (Probe.start.__code__, Probe.stop.__code__)
        if not (self.tracer and self.tracer.attach(codes, own, [STEPS_CALLER])):
            self._counters = CounterWatch()
            self._counters.start()

    def start(self) -> None:
        if self.tracer:
            self.tracer.begin()
        self._started = time.process_time(), time.perf_counter()

    def stop(self) -> None:
        if self._gpu:
            self._gpu.wait()
        wall = time.perf_counter()
        self._stopped = time.process_time(), wall
        if self.tracer:
            self.tracer.end()

    def finish(self) -> Observation:
        effects = self._counters.stop() if self._counters else []
        traced = self.tracer.collect() if self.tracer else None
        grown = self._resident.stop() if self._resident else None
        gpu = self._gpu.stop() if self._gpu else GpuSeen(_IN_COPY, ())
        if traced:
            effects += (each for each in traced.effects if not adapters.excuse(each))
        elif os.getpid() != self._pid:
            effects.append(Reason(Kind.FORKED))
        elif not self._counters:
            effects.append(Reason(Kind.TRACER_FAILED))
        changed = (name for name, state in console_state().items() if state != self._console[name])
        effects += (Reason(Kind.REPLACED_STREAM, name) for name in changed)
        cpu, wall = (max(0.0, end - begin) for begin, end in zip(self._started, self._stopped, strict=True))
        trace = traced and replace(traced.trace, overhead_seconds=min(traced.trace.overhead_seconds, wall))
        if not isinstance(gpu.trace, str):  # a collector is on for longer than the run
            run_ns = round(1e9 * (wall - (trace.overhead_seconds if trace else 0)))
            gpu = gpu._replace(trace=replace(gpu.trace, run_ns=max(run_ns, _span_ns(gpu.trace))))
        return Observation(
            FirstRun(wall, cpu + _children_seconds() - self._children_seconds, trace),
            None if grown is None else Memory(grown, lower_bound=True),
            (*effects, *self._footprint.left()),
            wrote_console=traced.wrote_console if traced else True,
            saw_writes=self._counters.sees_writes if self._counters else True,
            gpu=gpu,
            files=traced.files if traced else None,
            imported=self._footprint.imported,
        )


async def observe(
    steps: Iterable[Step], codes: Collection[CodeType], probe: Probe, shield: Shield
) -> tuple[Any, Observation]:
    """Run the steps and return the last one's result. Their exception arrives as ``CodeRaised``."""
    probe.prepare(codes)
    try:
        value = await shield.exposed(lambda: _take_steps(steps, probe))
    except CodeRaised as raised:
        raised.observation = probe.finish()
        raise
    except BaseException:
        probe.finish()
        raise
    return value, probe.finish()


async def run_plainly(steps: Iterable[Step], shield: Shield) -> Any:
    """The same, unwatched."""
    return await shield.exposed(lambda: _take_steps(steps, Probe(None)))


async def _take_steps(steps: Iterable[Step], probe: Probe) -> Any:
    value = None
    probe.start()
    try:
        for step in steps:
            value = step.call()
            if step.awaits:
                if probe.tracer and (frame := getattr(value, "cr_frame", None)):
                    probe.tracer.follow(frame)
                value = await value
    except BaseException as error:
        raise CodeRaised(error) from None
    finally:
        probe.stop()
    return value


STEPS_CALLER = _take_steps.__code__


def _span_ns(trace: GpuTrace) -> int:
    times = [time for event in trace.events for time in (event.start_ns, event.end_ns) if time is not None]
    return max(times, default=0) - min(times, default=0)


def _children_seconds() -> float:
    """The CPU time of the children that have ended, and of the pools' workers."""
    if os.name != "posix":
        return workers_cpu_ns(worker_pids()) / 1e9
    import resource

    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime + workers_cpu_ns(worker_pids()) / 1e9
