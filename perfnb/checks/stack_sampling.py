"""The flamegraph's pass: reruns under py-spy, or the only run where there can be no other."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import repeat
from types import CodeType
from typing import TYPE_CHECKING, Any

from perfnb.collect.stacks.capture import Capture
from perfnb.collect.stacks.core_pinning import one_core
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
from perfnb.timing.observe import CodeRaised
from perfnb.timing.stopwatch import Device, Writers

if TYPE_CHECKING:
    from perfnb.checks.first_runs import FirstRuns

WENT_TO_PY_SPY = "the only run went to py-spy, which cannot share it with the syscall tracer"
SAMPLED_ONCE = "The only run went to py-spy, so its time includes the cost of sampling."

_ENOUGH_SAMPLES = 300
_EACH_SECONDS, _ALL_SECONDS, _MAX_VARIANTS = 3.0, 12.0, 16
_BATCH_SECONDS = 0.02


def rival_for_only_run(options: Options) -> str | None:
    """Why a run that cannot be repeated is not given to py-spy, although a flamegraph was asked for."""
    needing = [budget.text for budget in options.budgets if collector_of(budget.metric) == "syscalls"]
    needing += ["--update-golden"] * options.update_golden
    if needing and "syscalls" in options.trace:
        return f"the only run went to the syscall tracer, which {needing[0]} needs; py-spy cannot share it"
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
        file = workload.codes[0].co_filename if workload.codes else None
        return self._start(Target(caller, file, workload.source, _is_users, is_cell=bool(workload.scopes)))

    def start_in(self, code: CodeType, block: Source | None) -> Capture | None:
        return self._start(Target(code, code.co_filename, block, _is_users, is_block=True))

    def _start(self, target: Target) -> Capture | None:
        try:
            return Capture(target, native=self._options.native, busy=busy_workers())
        except SamplingFailed as error:
            self.cause = str(error)
            return None

    def keep(self, index: int, name: str, capture: Capture, runs: int, seconds: float) -> None:
        try:
            profile = capture.finish(runs, seconds)
        except SamplingFailed as error:
            self.cause = str(error)
            return
        if profile.samples:
            self.found[index] = profile
        elif profile.gap:
            self.cause = profile.gap
        else:
            self.cause = (
                f"no sample fell in {name}, which ran for {format_seconds(seconds)} in all while py-spy "
                f"looked {capture.rate} times a second; give it more work"
            )


def _is_users(file: str) -> bool:
    return is_users_namespace({"__file__": file})


def watched(steps: Iterable[Step], capture: Capture) -> list[Step]:
    """The same steps, noting where they are suspended."""

    def begin(step: Step) -> Any:
        return capture.suspensions.watching(step.call())

    return [Step(partial(begin, step), True) if step.awaits else step for step in steps]


def is_repeated(seconds: float) -> bool:
    """Whether two runs of this length fit in the pass."""
    return 2 * seconds < _EACH_SECONDS


async def sample_reruns(
    runs: FirstRuns,
    reset: Callable[[int], None],
    between: Sequence[Writers],
    say: Callable[[str], None],
    shares_core: Callable[[int], bool],
) -> None:
    """``reset`` puts a variant's starting state back, and ``between`` what one run of it changes."""
    profiles, chosen = runs.profiles, runs.variants[:_MAX_VARIANTS]
    allowed = min(_EACH_SECONDS, min(_ALL_SECONDS, runs.options.max_seconds or _ALL_SECONDS) / len(chosen))
    for index, ran in enumerate(chosen):
        say(f"sampling the stacks of {ran.workload.name}")
        with ExitStack() as stack:
            if shares_core(index) and not (runs.options.native or ran.workload.rerun.awaits):
                stack.enter_context(one_core())
            capture = profiles.start_on(ran.workload, _counted.__code__)
            if capture is None:
                return
            stack.callback(capture.close)
            (step,) = watched([ran.workload.rerun], capture)
            device, wanted = Device(ran.seen.gpu.waiters), _ENOUGH_SAMPLES / capture.rate
            count, seconds = await runs.shield.exposed(
                partial(_repeat, step, device, partial(reset, index), not between[index], wanted, allowed)
            )
            profiles.keep(index, ran.workload.name, capture, count, seconds)
    if len(chosen) < len(runs.variants):
        profiles.cause = f"only the first {_MAX_VARIANTS} of {len(runs.variants)} variants were sampled"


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
    """Only samples under this function count, so state is restored outside it."""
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
