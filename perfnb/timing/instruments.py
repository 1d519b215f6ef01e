"""What all the runs of one check or search share: the interrupt shield, the tracer and the clocks."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Self

from perfnb.collect.contention import RunQueueClock
from perfnb.collect.gpu.clocks import KernelClock
from perfnb.collect.gpu.cuda.driver import CudaError
from perfnb.collect.gpu.cuda.load import LoadWatch
from perfnb.collect.gpu.cuda.waiting import L2Flusher, device_waiter
from perfnb.collect.memory import ResidentPeak
from perfnb.collect.syscalls.tracer import SyscallTracer
from perfnb.forking.threads import set_up_unwinder
from perfnb.model.gpu import GpuTrace
from perfnb.model.kernel_time import CUDA_EVENTS
from perfnb.model.options import Options
from perfnb.sandbox.entropy import new_seed
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.silence import Silence


class Instruments:
    """The instruments of one check, as a context manager.

    It defers interrupts except while the user's code runs.
    """

    def __init__(self, options: Options, make_tracer: Callable[[int], SyscallTracer] = SyscallTracer) -> None:
        self.options = options
        self.shield = Shield()
        self.tracer: SyscallTracer | None = None
        self.flush: Callable[[], None] | None = None
        """Called before each timed run."""
        self.before_run: Callable[[], None] | None = None
        """Called before each rerun."""
        self.times_kernels = False
        """Whether each timed sample is followed by one on the device's clock, where code launches kernels."""
        self.gpu_load = LoadWatch()
        self.in_copy = False
        self.seed = new_seed()
        """From which every variant's unseeded generators are seeded, so that their results can agree."""
        self._clocks: dict[str, KernelClock] = {}
        self._inherited: list[object] = []
        """In a copy, the parent's instruments.

        Freeing them would release descriptors that confinement forbids.
        """
        self._make_tracer = make_tracer
        self._pid = os.getpid()
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.enter_context(self.shield)
            undo.callback(self.gpu_load.close)
            self.open_tracer()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, *_: object) -> None:
        try:
            self.close_tracer()
        finally:
            self._undo.__exit__(kind, error, None)

    @cached_property
    def queue(self) -> RunQueueClock:
        """The run-queue clock, opened on first use so that a real run never sees its descriptor."""
        return self._undo.enter_context(RunQueueClock())

    def kernel_clock(self, name: str) -> KernelClock:
        if name not in self._clocks:
            self._clocks[name] = clock = _open_clock(name)
            self._undo.callback(clock.close)
        return self._clocks[name]

    @property
    def traces_syscalls(self) -> bool:
        return self.tracer is not None and not self.tracer.obstacle

    def enter_copy(self) -> None:
        """In a forked copy: leave the parent's instruments alone from now on, and keep silent."""
        if self.in_copy and not self.is_forked:
            return
        if not self.in_copy:
            Silence(writes_to_descriptors=True, rerun=True).__enter__()
            set_up_unwinder()
        self.in_copy, self._pid = True, os.getpid()
        self._inherited += self.tracer, self._undo
        self.shield, self.tracer, self.flush, self._undo = Shield(), None, None, ExitStack()
        self.times_kernels = False
        vars(self).pop("queue", None)
        ResidentPeak.before_confinement()

    def open_tracer(self) -> None:
        if "syscalls" in self.options.trace:
            self.tracer = self._make_tracer(self.options.trace_limit)

    def close_tracer(self, *, before_timing: bool = False) -> None:
        if self.tracer:
            self.tracer.close(before_timing=before_timing)

    def start_flushing(self) -> list[str]:
        """Act on --flush-l2, once the code has made its CUDA contexts. Returns the notes for the report."""
        if not self.options.flush_l2:
            return []
        try:
            if device_waiter() is None:
                raise CudaError("this process uses no CUDA device")
            self.flush = flusher = L2Flusher()
        except CudaError as error:
            return [f"--flush-l2 did nothing: {error}."]
        self._undo.callback(flusher.close)
        return ["L2 was flushed before each timed run."]

    @property
    def is_forked(self) -> bool:
        """Whether this is a child that the code forked, and that has come back into perfnb."""
        return os.getpid() != self._pid

    def end_stray_child(self) -> None:
        """Exit if this is a child that an undone run forked. It would continue as a second program."""
        if self.is_forked:
            os._exit(0)


def _open_clock(name: str) -> KernelClock:
    if name == CUDA_EVENTS:
        from perfnb.collect.gpu.cuda.event_clock import EventClock

        return EventClock()
    from perfnb.collect.gpu.webgpu.timestamp_clock import TimestampClock

    return TimestampClock()


def missing_collectors(options: Options, tracer: SyscallTracer | None, gpu: GpuTrace | str) -> dict[str, str]:
    """For each collector that gave nothing, the cause."""
    missing = {
        name: f"--trace left out {name}" for name in ("syscalls", "memory") if name not in options.trace
    }
    if tracer and tracer.obstacle:
        missing["syscalls"] = tracer.obstacle
    return missing | ({"gpu": gpu} if isinstance(gpu, str) else {})
