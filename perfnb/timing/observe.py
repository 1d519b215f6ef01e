"""One run under the tracers."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from msgspec.structs import replace

from perfnb import adapters
from perfnb.collect.console import console_state
from perfnb.collect.counters import CounterWatch
from perfnb.collect.effort import Effort, EffortWatch
from perfnb.collect.gpu.watch import GpuSeen, GpuWatch
from perfnb.collect.lines.memory import METER_CODE, MemoryMeter
from perfnb.collect.lines.sampler import LineSampler
from perfnb.collect.lines.tally import Tally
from perfnb.collect.lines.tracer_cost import discount_tracer
from perfnb.collect.memory import NativePeak
from perfnb.collect.syscalls.tracer import SyscallTracer, Traced
from perfnb.collect.workers import WorkersPeak, children_cpu_seconds
from perfnb.model.gpu import GpuTrace
from perfnb.model.measurement import FirstRun, Memory
from perfnb.model.reasons import Kind, Reason, because
from perfnb.model.syscalls import FileUse, SyscallTrace
from perfnb.render.reasons import explain
from perfnb.sandbox.footprint import Footprint
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.origin import looks_like_users
from perfnb.sandbox.workload import Step
from perfnb.timing.one_offs import OWN_CODE, OneOffs, OneOffWatch
from perfnb.timing.unfinished import WorkWatch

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
    one_offs: OneOffs = OneOffs()
    effort: Effort = Effort()
    unfinished: Reason | None = None
    """The work that it left running, and that its time leaves out."""
    lines: Tally | None = None
    """Where its time went, without the tracer's cost."""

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
        """An estimate of a rerun's time: without the tracer, first imports and compiling."""
        trace = self.run.syscalls
        # The imports' time holds the tracer's cost on their calls.
        spared = max(trace.overhead_seconds if trace else 0.0, self.one_offs.seconds)
        return max(self.run.seconds - spared, self.run.seconds / 100)


class Probe:
    """The instruments around one run: ``prepare``, ``start``, ``stop``, ``finish``."""

    def __init__(
        self,
        tracer: SyscallTracer | None,
        trace: Collection[str] = (),
        memory: NativePeak | None = None,
        *,
        has_gpu: bool = True,
        unknown_code: bool = False,
        samples_lines: bool = False,
        scopes: Collection[object] = (),
    ) -> None:
        """``trace`` may name "memory" and "gpu". A forked copy must leave the devices alone.

        ``unknown_code`` may leave work on native threads, which no adapter would wait for.
        """
        self._has_gpu, self._unknown_code = has_gpu, unknown_code
        self._samples_lines, self._scopes = samples_lines, scopes
        self._sampler: LineSampler | None = None
        self._work: WorkWatch | None = None
        self.tracer = tracer
        self._memory = (memory or NativePeak(workers=WorkersPeak())) if "memory" in trace else None
        self._traces_gpu = "gpu" in trace
        self._gpu: GpuWatch | None = None
        self._counters: CounterWatch | None = None
        self._started = self._stopped = (0.0, 0.0, 0.0)
        self._effort = Effort()

    def prepare(self, codes: Collection[CodeType]) -> None:
        self._pid = os.getpid()
        self._console = console_state()
        self._footprint = Footprint()
        self._children_seconds = children_cpu_seconds()
        if self._has_gpu:
            self._gpu = GpuWatch(codes, trace=self._traces_gpu)
            self._gpu.start()
        self._work, self._one_offs = WorkWatch(native_threads=self._unknown_code), OneOffWatch()
        if self._samples_lines:
            roots = [STEPS_CALLER, observe.__code__]
            meter = MemoryMeter(looks_like_users, checked=codes, namespaces=self._scopes, roots=roots)
            self._sampler = LineSampler(
                looks_like_users, checked=codes, roots=roots, meter=meter if self._memory else None
            )
            self._sampler.start(paused=True)
        try:
            self._attach(codes)
        except BaseException:
            self._stop_sampler()
            raise

    def _attach(self, codes: Collection[CodeType]) -> None:
        if self._memory:
            self._memory.start()
        own = (Probe.start.__code__, Probe.stop.__code__, OWN_CODE, METER_CODE)
        if not (self.tracer and self.tracer.attach(codes, own, [STEPS_CALLER])):
            self._counters = CounterWatch()
            self._counters.start()

    def _stop_sampler(self) -> Tally | None:
        return self._sampler.stop() if self._sampler else None

    def start(self) -> None:
        if self._work:
            self._effort_watch = EffortWatch(traced=not self._counters)
        if self.tracer:
            self.tracer.begin()
        if self._sampler:
            self._sampler.resume()
        self._started = self._cpu_seconds(), time.thread_time(), time.perf_counter()

    def follow(self, coroutine_frame: FrameType) -> None:
        if self.tracer:
            self.tracer.follow(coroutine_frame)
        if self._sampler:
            self._sampler.follow(coroutine_frame)

    def stop(self) -> None:
        if self._gpu:
            self._gpu.wait()
        wall = time.perf_counter()
        if self._sampler:
            self._sampler.pause()
        if self._work:
            self._work.note_jobs()
        self._stopped = self._cpu_seconds(), time.thread_time(), wall
        if self.tracer:
            self.tracer.end()
        if self._work:
            self._effort = self._effort_watch.stop()
            self._work.note_threads(wall - self._started[2])

    def _cpu_seconds(self) -> float:
        return time.process_time() - (self._sampler.cpu_seconds if self._sampler else 0.0)

    def finish(self) -> Observation:
        one_offs = self._one_offs.stop()
        try:
            effects = self._counters.stop() if self._counters else []
            traced = self.tracer.collect() if self.tracer else None
            grown = self._memory.stop().peak if self._memory else None
        finally:  # its threads would run for good
            lines = self._stop_sampler()
        gpu = self._gpu.stop() if self._gpu else GpuSeen(_IN_COPY, ())
        if traced:
            effects += (each for each in traced.effects if not adapters.excuse(each))
        elif os.getpid() != self._pid:
            effects.append(Reason(Kind.FORKED))
        elif not self._counters:
            effects.append(Reason(Kind.TRACER_FAILED))
        changed = (name for name, state in console_state().items() if state != self._console[name])
        effects += (Reason(Kind.REPLACED_STREAM, name) for name in changed)
        cpu, own_cpu, wall = (max(0.0, b - a) for a, b in zip(self._started, self._stopped, strict=True))
        trace = traced and _within_run(traced, wall, own_cpu)
        if lines and traced and self.tracer:
            discount_tracer(lines, traced.trace, self.tracer.cpu_per_call, traced.others)
        if not isinstance(gpu.trace, str):  # a collector is on for longer than the run
            run_ns = round(1e9 * (wall - (trace.overhead_seconds if trace else 0)))
            gpu = gpu._replace(trace=replace(gpu.trace, run_ns=max(run_ns, _span_ns(gpu.trace))))
        effects += self._footprint.left()
        unfinished = self._unfinished(effects)
        return Observation(
            FirstRun(
                wall,
                cpu + children_cpu_seconds() - self._children_seconds,
                trace,
                unfinished=explain(because(Kind.UNFINISHED, unfinished)) if unfinished else "",
                draws_later=self._footprint.draws_later,
                compiling=one_offs.compiling,
            ),
            None if grown is None else Memory(grown, lower_bound=True),
            tuple(dict.fromkeys(filter(None, (*effects, unfinished)))),
            wrote_console=traced.wrote_console if traced else True,
            saw_writes=self._counters.sees_writes if self._counters else True,
            gpu=gpu,
            files=traced.files if traced else None,
            imported=self._footprint.imported,
            one_offs=one_offs,
            effort=self._effort,
            unfinished=unfinished,
            lines=lines,
        )

    def _unfinished(self, effects: Collection[Reason]) -> Reason | None:
        assert self._work
        task = Reason(Kind.LEFT_TASK)
        return self._work.finish(self._footprint.fresh_modules) or (task if task in effects else None)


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
    """Run the steps as ``observe`` does, but without the tracers."""
    return await shield.exposed(lambda: _take_steps(steps, Probe(None)))


async def _take_steps(steps: Iterable[Step], probe: Probe) -> Any:
    value = None
    probe.start()
    try:
        for step in steps:
            value = step.call()
            if step.awaits:
                if frame := getattr(value, "cr_frame", None):
                    probe.follow(frame)
                value = await value
    except BaseException as error:
        raise CodeRaised(error) from None
    finally:
        probe.stop()
    return value


STEPS_CALLER = _take_steps.__code__


def _within_run(traced: Traced, wall: float, own_cpu: float) -> SyscallTrace:
    """Limit the tracer's cost to what the run had room for. Others delay its thread only while that waits."""
    others = sum(each.seconds for each in traced.others.values())
    seconds = traced.trace.overhead_seconds - others + min(others, max(0.0, wall - own_cpu))
    return replace(traced.trace, overhead_seconds=min(max(0.0, seconds), wall))


def _span_ns(trace: GpuTrace) -> int:
    times = [time for event in trace.events for time in (event.start_ns, event.end_ns) if time is not None]
    return max(times, default=0) - min(times, default=0)
