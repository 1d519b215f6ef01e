"""Sampling the lines of reruns."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import repeat
from types import CodeType
from typing import Any

from perfnb.collect.lines.memory import MemoryMeter
from perfnb.collect.lines.sampler import LineSampler
from perfnb.collect.lines.tally import Tally
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.origin import looks_like_users
from perfnb.sandbox.workload import Step, Workload
from perfnb.timing.observe import CodeRaised

_BATCH_SECONDS = 0.005


async def sample_lines(
    workload: Workload,
    step: Step,
    reset: Callable[[], None],
    shield: Shield,
    seconds: float,
    *,
    batches: bool,
) -> Tally:
    """Sample lines over at least one rerun, for about ``seconds``.

    With ``batches``, runs need no reset between.
    """
    reset()
    codes, roots = workload.codes, [_sampled.__code__, sample_lines.__code__]
    sampler = LineSampler(looks_like_users, checked=codes, roots=roots)
    meter = MemoryMeter(looks_like_users, checked=codes, namespaces=workload.scopes, roots=roots)
    first = Tally()

    def after_run() -> None:
        if not first.has_memory:  # the memory is that of the first run alone
            with Shield():  # a meter that is half stopped would leave the allocators wrapped
                meter.stop(first)
        reset()

    sampler.start(paused=True)
    try:
        meter.start()
        runs = await shield.exposed(partial(_repeat, sampler, step, after_run, seconds, batches))
    finally:
        meter.stop(first)
        tally = sampler.stop()
    tally.runs = runs
    tally.default_memory(first)
    return tally


async def _repeat(
    sampler: LineSampler, step: Step, reset: Callable[[], None], seconds: float, batches: bool
) -> int:
    runs, batch, deadline = 0, 1, time.perf_counter() + seconds
    while True:
        began = time.perf_counter()
        await _sampled(sampler, step, batch)
        runs, ended = runs + batch, time.perf_counter()
        if ended + (ended - began) / 2 > deadline:
            return runs
        if batches and ended - began < _BATCH_SECONDS:
            batch *= 2
        if step.awaits:
            await asyncio.sleep(0)  # an awaiting cell hears of an interrupt only through its event loop
        reset()
        if runs == 1 and not (batches or step.awaits) and ended - began < _BATCH_SECONDS:
            _introduce_code(sampler, step.call)
            reset()


def _introduce_code(sampler: LineSampler, call: Callable[[], Any]) -> None:
    """Register the code with the sampler up front, since all its ticks may fall between short runs."""
    met: dict[int, tuple[CodeType, dict[str, Any]]] = {}
    if sys.getprofile() is not None:  # another profiler's hook cannot always be put back
        return
    sys.setprofile(lambda frame, *_: met.setdefault(id(frame.f_code), (frame.f_code, frame.f_globals)))
    try:
        call()
    except BaseException as error:
        raise CodeRaised(error) from None
    finally:
        sys.setprofile(None)
    for code, namespace in met.values():
        if looks_like_users(namespace):
            sampler.expect(code, namespace)


async def _sampled(sampler: LineSampler, step: Step, runs: int) -> None:
    call, awaits = step
    sampler.resume()
    try:
        for _ in repeat(None, runs):
            value = call()
            if awaits:
                if frame := getattr(value, "cr_frame", None):
                    sampler.follow(frame)
                value = await value
    except BaseException as error:
        raise CodeRaised(error) from None
    finally:
        sampler.pause()
