"""Whether a gain is too large to be the work of a busy machine."""

SHARED_HARDWARE = 2.0
"""A neighbour on the same core and caches slows even the time that is not spent waiting, by up to this."""
_STALLED_THREADS = 10.0  # threads that meet at barriers all stand still while any one of them waits
_CLOCK_SLACK = 1.25


def outweighs_contention(high: float | None, seconds: float, cpu_seconds: float, lost: float) -> bool:
    """Whether a variant would still win if contention had done its worst to the baseline, and spared it.

    ``high`` is the upper end of its ratio's interval. The rest describe the baseline's typical sample, of
    which the share ``lost`` went to other processes.
    """
    running = 1 - lost
    is_threaded = cpu_seconds > _CLOCK_SLACK * running * seconds
    return high is not None and high * (_STALLED_THREADS if is_threaded else SHARED_HARDWARE) < running
