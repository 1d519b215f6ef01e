"""Which runs give a variant's time by line: the real run where it can, and otherwise reruns of their own."""

from __future__ import annotations

import time

from perfnb.collect.lines.tally import Tally
from perfnb.model import advice
from perfnb.model.lines import MAX_SHARE_ERROR, MIN_SAMPLES
from perfnb.sandbox.workload import Workload
from perfnb.timing.observe import Observation
from perfnb.timing.runner import Runner

MIN_SECONDS = 0.001
"""Quicker code is rerun for its lines only with --flamegraph, since that would take most of its check."""
_ENOUGH_SAMPLES = 150
_PASS_SECONDS, _BRIEF_SECONDS = 0.2, 0.04
_ALIKE = 1.25


def is_like_reruns(real: Tally, seen: Observation, warm_seconds: float) -> bool:
    """Whether the real run's lines can represent the reruns'. An import or a cold cache makes it differ."""
    is_as_long = warm_seconds / _ALIKE <= real.seconds <= warm_seconds * _ALIKE
    return is_as_long and not seen.imported and not seen.run.compiling


def needs_reruns(workload: Workload, real: Tally | None, warm_seconds: float, *, always: bool) -> bool:
    """Whether reruns would tell anything new. ``real`` holds the real run's lines, if it is like them."""
    if real and real.samples >= _ENOUGH_SAMPLES and real.error_seconds <= MAX_SHARE_ERROR * real.seconds:
        return False
    return always or (warm_seconds >= MIN_SECONDS and not _is_one_line(workload, real))


async def rerun_for_lines(
    runner: Runner, allowed_seconds: float, workload: Workload | None = None
) -> Tally | None:
    """Sample until there are enough samples, or the time is up.

    Few are enough where the ``workload`` is a single line that is too quick to get advice.
    """
    total, deadline = Tally(runs=0), time.perf_counter() + allowed_seconds
    is_brief = workload and runner.estimate < advice.MIN_SECONDS and len(_lines_of(workload)) == 1
    seconds = _BRIEF_SECONDS if is_brief else _PASS_SECONDS
    while tally := await runner.sample_lines(min(seconds, allowed_seconds)):
        total.merge(tally)
        enough = MIN_SAMPLES if workload and is_brief and _is_one_line(workload, total) else _ENOUGH_SAMPLES
        if total.samples >= enough or time.perf_counter() + runner.estimate > deadline:
            return total
        seconds = _PASS_SECONDS
    return None


def _is_one_line(workload: Workload, real: Tally | None) -> bool:
    """Whether it has a single line, under which the samples met no other code of the user's."""
    lines = _lines_of(workload)
    places = {position.place for position in real.spent} if real else set()
    return len(lines) == len(places) == 1 and places.pop().line in lines


def _lines_of(workload: Workload) -> set[int]:
    lines = {line for code in workload.codes for _, _, line in code.co_lines() if line}
    if not workload.scopes and len(lines) == 2:  # a function's heading counts as a line of its code
        lines.discard(workload.codes[0].co_firstlineno)
    return lines
