"""Finding out whether reruns are quick only because a cache now answers.

A real run is slower than a rerun for many innocent reasons: imports, compiling, the tracer, page faults,
cold processor caches, a collection, other programs. So a gap is only a cause to look for evidence.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from perfnb.model.measurement import WarmCache
from perfnb.model.syscalls import SLEEPS
from perfnb.timing.local_runner import LocalRunner
from perfnb.timing.observe import Observation
from perfnb.timing.runner import ColdRun

ColdTimer = Callable[[], Awaitable[ColdRun | None]]

_FAR = ((4, 300e-6), (30, 20e-6))
"""The thresholds for a suspicious gap: pairs of a ratio and a number of seconds, of which one must be met."""
# An unknown library may keep a cache anywhere. With only the gap to go by, it must be beyond all doubt.
_FAR_UNSEEN, _MIN_UNSEEN_SECONDS = 30, 0.02
_COLLECTION_SECONDS = _PRINTING_SECONDS = 0.25
_MIN_PAID = 0.25
_MAX_NAMED = 3


async def find_cache(local: LocalRunner, time_cold: ColdTimer, warm: float) -> WarmCache | None:
    """Look for a cache that makes reruns quick.

    ``local`` made the real run; reruns took ``warm`` seconds each.
    """
    seen = local.first
    if seen is None or not is_far(_own_seconds(seen), warm):
        return None
    real = max(seen.untraced_seconds, _own_seconds(seen))
    if local.filled_caches:
        return WarmCache(real, local.filled_caches)
    colds: list[ColdRun] = []
    while len(colds) < 2 and (cold := await time_cold()) and is_far(cold.seconds, warm):
        colds.append(cold)  # the first may have met a stall
    # A cache that was full before the check cost the real run nothing.
    if len(colds) == 2 and _own_seconds(seen) >= _MIN_PAID * min(colds).seconds:
        return WarmCache(real, tuple(filter(None, colds[0].labels))[:_MAX_NAMED])
    is_beyond_doubt = _surely_own_seconds(seen) >= max(_FAR_UNSEEN * warm, _MIN_UNSEEN_SECONDS)
    return WarmCache(real) if local.uses_unknown_library and is_beyond_doubt else None


def is_far(cold: float, warm: float) -> bool:
    return any(cold >= max(ratio * warm, warm + gap) for ratio, gap in _FAR)


def _own_seconds(seen: Observation) -> float:
    """The time that the run spent on its own computing and waiting."""
    trace, effort = seen.run.syscalls, seen.effort
    waits = trace.io_patterns.waits if trace and trace.io_patterns else ()
    spent = effort.cpu_seconds + effort.asleep_seconds + sum(each.amount for each in waits) / 1e9
    # One-offs are known only by the clock, which a busy machine stretches, so they go by their share.
    share = min(1.0, seen.one_offs.seconds / seen.run.seconds) if seen.run.seconds else 0.0
    # The tracer's cost is only an estimate, and none of it is user time.
    user_seconds = (effort.cpu_seconds - effort.system_seconds) * (1 - share)
    return min(spent * (1 - share), max(seen.untraced_seconds, user_seconds))


def _surely_own_seconds(seen: Observation) -> float:
    """Like ``_own_seconds``, less all that might have an innocent cause."""
    trace, effort = seen.run.syscalls, seen.effort
    waits = trace.io_patterns.waits if trace and trace.io_patterns else ()
    slept = effort.asleep_seconds + sum(each.amount for each in waits if each.subject in SLEEPS) / 1e9
    doubtful = effort.system_seconds + seen.one_offs.seconds + _COLLECTION_SECONDS * effort.full_collections
    doubtful += _PRINTING_SECONDS * bool(trace and seen.wrote_console)  # reruns are silent
    return min(effort.cpu_seconds + slept - doubtful, seen.untraced_seconds)
