"""Which runs give a variant's time by line: the real run where it can, and otherwise reruns of their own."""

from __future__ import annotations

import time

from perfnb.collect.lines.tally import Tally
from perfnb.sandbox.workload import Workload
from perfnb.timing.observe import Observation
from perfnb.timing.runner import Runner

MIN_SECONDS = 0.001
"""Quicker code is rerun for its lines only with --flamegraph, since that would take most of its check."""
_ENOUGH_SAMPLES = 150
_PASS_SECONDS = 0.2
_ALIKE = 1.25


def is_like_reruns(real: Tally, seen: Observation, warm_seconds: float) -> bool:
    """Whether the real run's lines can represent the reruns'. An import or a cold cache makes it differ."""
    is_as_long = warm_seconds / _ALIKE <= real.seconds <= warm_seconds * _ALIKE
    return is_as_long and not seen.imported and not seen.run.compiling


def needs_reruns(workload: Workload, real: Tally | None, warm_seconds: float, *, always: bool) -> bool:
    """Whether reruns would tell anything new. ``real`` holds the real run's lines, if it is like them."""
    if real and real.samples >= _ENOUGH_SAMPLES:
        return False
    return always or (warm_seconds >= MIN_SECONDS and not _is_one_line(workload, real))


async def rerun_for_lines(runner: Runner, allowed_seconds: float) -> Tally | None:
    """Sample until there are enough samples, or the time is up."""
    total, deadline = Tally(runs=0), time.perf_counter() + allowed_seconds
    while tally := await runner.sample_lines(min(_PASS_SECONDS, allowed_seconds)):
        total.merge(tally)
        if total.samples >= _ENOUGH_SAMPLES or time.perf_counter() + runner.estimate > deadline:
            return total
    return None


def _is_one_line(workload: Workload, real: Tally | None) -> bool:
    """Whether it has a single line, under which the real run met no other code of the user's."""
    lines = {line for code in workload.codes for _, _, line in code.co_lines() if line}
    if not workload.scopes and len(lines) == 2:  # a function's heading counts as a line of its code
        lines.discard(workload.codes[0].co_firstlineno)
    places = {position.place for position in real.spent} if real else set()
    return len(lines) == len(places) == 1 and places.pop().line in lines
