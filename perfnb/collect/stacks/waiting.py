"""Telling waiting from running.

One sampler sees every stack, and a second, at the same rate, only those of running threads. Where a
line's two counts differ by more than chance, the difference is waiting. The thread's own clocks say
how much waiting there was in all, which keeps chance from being read as waiting.
"""

import math
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeVar

K = TypeVar("K", bound=Hashable)

_SURE = 3.0  # standard deviations
_MIN_NEVER_RUNNING = 3
_NEARLY_ALL = 0.85
_CLOCK_ERROR = 0.02
_SLEEP = re.compile(r"(^|^(def|for) [^;]*: )(time\.)?sleep\([^();]*\)\s*(#.*)?$")
_WAITING_FUNCTIONS = {
    "threading": ("wait", "_wait_for_tstate_lock", "join"),
    "selectors": ("select",),
    "subprocess": ("_try_wait",),
    "socket": ("accept",),
}
_BLOCKING = re.compile(
    r"_*(clock_nanosleep|nanosleep|p?select|p?poll|epoll_p?wait|pthread_cond_\w*wait|sem_\w*wait|"
    r"pthread_join|PyThread_acquire_lock_timed|do_futex_wait|"
    r"futex_\w*wait\w*|wait4|waitpid|waitid|pause|sigsuspend|accept4?)(64)?([@.].*)?"
)


def waiting_shares(
    everything: Mapping[K, int],
    running: Mapping[K, int],
    clock_share: float | None = None,
    known: Collection[K] = (),
) -> dict[K, float]:
    """For each innermost frame of one thread, the share of its samples that were waiting.

    py-spy reads a thread's state a millisecond or two before its stack, which blurs short waits into the
    lines around them. So the frames that are ``known`` to do nothing but wait are given the waiting first.
    """
    total, seen_running = sum(everything.values()), sum(running.values())
    if clock_share is None:
        left, noise = float(total - seen_running), _SURE * math.sqrt(total + seen_running)
    else:
        left = clock_share * total
        noise = _SURE * math.sqrt(left * (1 - clock_share)) + _CLOCK_ERROR * total
    missing = {key: count - (0 if key in known else running.get(key, 0)) for key, count in everything.items()}
    scores = {key: gap / math.sqrt(2 * everything[key] - gap) for key, gap in missing.items() if gap > 0}
    ranked = sorted(scores, key=lambda key: (key not in known, -scores[key]))
    waited: dict[K, float] = {}
    for key in ranked:
        is_plain = key in known or (scores[key] >= _SURE and missing[key] >= _NEARLY_ALL * everything[key])
        # Starved samplers catch up in bursts, so even a large difference needs the clock's support.
        if is_plain and missing[key] <= 2 * max(0.0, left) + noise:
            waited[key] = missing[key]
            left -= missing[key]
    more_than_chance = left > noise
    for key in ranked:
        never_ran = missing[key] == everything[key] >= _MIN_NEVER_RUNNING
        stands_out = scores[key] >= _SURE and left > noise / 2
        if key not in waited and (more_than_chance or never_ran or stands_out):
            # Without a clock, what is left is itself noisier than this frame's own difference.
            room = math.inf if stands_out and clock_share is None else max(0.0, left)
            waited[key] = min(missing[key], room)
            left -= waited[key]
    return {key: count / everything[key] for key, count in waited.items()}


def only_waits(module: str, function: str, source: str) -> bool:
    """Whether a frame is a bare sleep, or where the standard library blocks."""
    if module in _WAITING_FUNCTIONS:
        return function.rpartition(".")[2] in _WAITING_FUNCTIONS[module]
    return bool(_SLEEP.search(source))


def paused_shares(
    everything: Mapping[K, int], running: Mapping[K, int], known: Collection[K]
) -> dict[K, float]:
    """Estimate waiting under native sampling, whose pauses halt running threads and wake waiting ones."""
    return {
        key: 1.0
        for key, count in everything.items()
        if key in known or (count >= 8 and running.get(key, 0) < count / 8)
    }


def is_blocked(native_functions: Sequence[str]) -> bool:
    """Whether a stack ends in one of the C library's ways to wait."""
    return any(map(_BLOCKING.fullmatch, native_functions[-4:]))
