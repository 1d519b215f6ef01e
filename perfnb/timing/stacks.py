"""Sampling stacks for a flamegraph: in reruns, or in the only run where there can be no other."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from itertools import repeat
from types import CodeType
from typing import Any

from perfnb.collect.stacks.capture import Capture
from perfnb.collect.stacks.pyspy import SamplingFailed
from perfnb.collect.stacks.selection import Target
from perfnb.model.measurement import Source
from perfnb.model.metrics import collector_of
from perfnb.model.options import Options
from perfnb.model.stacks import Profile
from perfnb.model.units import format_seconds
from perfnb.sandbox.footprint import busy_workers
from perfnb.sandbox.origin import is_users_namespace
from perfnb.sandbox.workload import Step, Workload
from perfnb.timing.instruments import Instruments
from perfnb.timing.observe import CodeRaised
from perfnb.timing.stopwatch import Device

WENT_TO_PY_SPY = (
    "the only run was used for the flamegraph, and py-spy cannot run together with the syscall tracer"
)
SAMPLED_ONCE = "The only run was profiled by py-spy, so its time includes the cost of sampling."

_ENOUGH_SAMPLES = 300
_BATCH_SECONDS = 0.02


def why_only_run_is_not_sampled(options: Options) -> str | None:
    """Why the only run cannot be given to py-spy, although a flamegraph was asked for."""
    needing = [budget.text for budget in options.budgets if collector_of(budget.metric) == "syscalls"]
    needing += ["--update-golden"] * options.update_golden
    if needing and "syscalls" in options.trace:
        return (
            f"the only run was used for syscall tracing, which {needing[0]} needs, and py-spy cannot "
            "run at the same time"
        )
    timed = [budget.text for budget in options.budgets if budget.metric in ("time", "first.time")]
    if timed and options.native:
        return f"--native would slow the only run, which {timed[0]} judges; leave out one or the other"
    return None


class Profiles:
    """What sampling gave, by the variant's index, and why it gave no more."""

    def __init__(self, options: Options) -> None:
        self.found: dict[int, Profile] = {}
        self.cause: str | None = None
        self._options = options

    def start_on(self, workload: Workload, caller: CodeType) -> Capture | None:
        return self._start(_target(workload, caller))

    def start_in(self, code: CodeType, block: Source | None) -> Capture | None:
        return self._start(Target(code, code.co_filename, block, _is_users, is_block=True))

    def _start(self, target: Target) -> Capture | None:
        try:
            return _capture(target, self._options)
        except SamplingFailed as error:
            self.cause = str(error)
            return None

    def keep(self, index: int, profile: Profile | str) -> None:
        if isinstance(profile, str):
            self.cause = profile
        else:
            self.found[index] = profile


def finish_capture(capture: Capture, name: str, runs: int, seconds: float) -> Profile | str:
    """The profile of ``runs`` runs, which took ``seconds`` in all, or why there is none."""
    try:
        profile = capture.finish(runs, seconds)
    except SamplingFailed as error:
        return str(error)
    if profile.samples:
        return profile
    return profile.gap or (
        f"no sample fell in {name}, which ran for {format_seconds(seconds)} in all while py-spy sampled "
        f"{capture.rate} times a second; give it more work"
    )


def _target(workload: Workload, caller: CodeType) -> Target:
    file = workload.codes[0].co_filename if workload.codes else None
    return Target(caller, file, workload.source, _is_users, is_cell=bool(workload.scopes))


def _capture(target: Target, options: Options) -> Capture:
    return Capture(target, native=options.native, busy=busy_workers())


def _is_users(file: str) -> bool:
    return is_users_namespace({"__file__": file})


def watched(steps: Iterable[Step], capture: Capture) -> list[Step]:
    """Wrap steps to record where they are suspended."""

    def begin(step: Step) -> Any:
        return capture.suspensions.watching(step.call())

    return [Step(partial(begin, step), True) if step.awaits else step for step in steps]


async def sample_reruns(
    workload: Workload,
    instruments: Instruments,
    device: Device,
    reset: Callable[[], None],
    allowed_seconds: float,
    *,
    can_batch: bool,
) -> Profile | str:
    """Rerun it under py-spy. Raises ``SamplingFailed`` if that cannot start."""
    with closing(_capture(_target(workload, _counted.__code__), instruments.options)) as capture:
        (step,), wanted = watched([workload.rerun], capture), _ENOUGH_SAMPLES / capture.rate
        count, seconds = await instruments.shield.exposed(
            partial(_repeat, step, device, reset, can_batch, wanted, allowed_seconds)
        )
        return finish_capture(capture, workload.name, count, seconds)


async def _repeat(
    step: Step, device: Device, reset: Callable[[], None], batches: bool, wanted: float, allowed: float
) -> tuple[int, float]:
    """Run until ``wanted`` seconds were spent in the code itself, or ``allowed`` in all."""
    count, seconds, batch = 0, 0.0, 1
    deadline = time.perf_counter() + allowed
    while not count or (seconds < wanted and time.perf_counter() + seconds / count < deadline):
        reset()
        device.wait()
        took = await _counted(step, device, batch)
        count, seconds = count + batch, seconds + took
        if batches and took < _BATCH_SECONDS:
            batch *= 2
        if step.awaits:
            await asyncio.sleep(0)  # an awaiting cell hears of an interrupt only through its event loop
    return count, seconds


async def _counted(step: Step, device: Device, runs: int) -> float:
    """Run the step. Only samples under this function count, so state is restored outside it."""
    call, awaits, waits = step.call, step.awaits, bool(device.waiters)
    began = time.perf_counter()
    try:
        for _ in repeat(None, runs):
            value = await call() if awaits else call()
            if waits:
                device.wait()
            del value  # it lives until the devices are done
    except BaseException as error:
        raise CodeRaised(error) from None
    return time.perf_counter() - began
