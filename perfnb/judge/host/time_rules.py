"""The rules about where the time went.

Both read the scheduler's own counts, which tell a thread that sleeps from one that other programs keep
off the cores. A loaded machine therefore sets off neither.
"""

from perfnb.judge.host.context import RuleContext, or_default
from perfnb.judge.rule_hit import RuleHit, mostly_from
from perfnb.model.syscalls import SLEEPS
from perfnb.model.units import counted, format_percent, format_seconds

SPARE_THREADS = 5
"""Python's default thread pool has four threads more than there are cores, and its caller is a fifth."""
MAX_WAITING = 0.8
MIN_WAIT_SECONDS = 0.1

_WAIT_FIXES = {
    (*SLEEPS,): "shorten or remove the sleep, or wait on the event itself",
    ("futex",): "it waits for a lock or for idle threads; find out what those threads are waiting for",
    ("wait4", "waitid"): "the child process is idle too; find out what it waits for, or run several at once",
    ("fsync", "fdatasync"): "sync once, at the end, or commit many changes together",
}


def thread_oversubscription(context: RuleContext, threshold: float | None) -> RuleHit | None:
    seen = context.trace.io_patterns.cores if context.trace.io_patterns else None
    if seen is None or context.cores is None:
        return None
    limit = or_default(threshold, max(2 * context.cores, context.cores + SPARE_THREADS))
    if seen.busy_threads <= limit or seen.busy_delay_seconds <= seen.busy_cpu_seconds / 2:
        return None
    return RuleHit(
        f"{seen.busy_threads:,} threads were busy at once on {counted(context.cores, 'core')}"
        f"{mostly_from(seen.line)}, and waited {format_seconds(seen.busy_delay_seconds)} for a core "
        f"to compute for {format_seconds(seen.busy_cpu_seconds)}",
        f"use at most {counted(context.cores, 'worker')}, and inside a pool hold BLAS and OpenMP to "
        "one thread (threadpoolctl, or OMP_NUM_THREADS=1)",
        seen.busy_threads,
        limit,
        seen.line,
    )


def mostly_waiting(context: RuleContext, threshold: float | None) -> RuleHit | None:
    io_patterns, time, cpu = (
        context.trace.io_patterns,
        context.figures.get("time"),
        context.figures.get("cpu"),
    )
    # A host that waits for its GPU is doing as it should; the GPU rules judge that.
    if (
        not (io_patterns and io_patterns.cores and io_patterns.waits and time and cpu)
        or context.used_gpu
        or context.trace.gap
    ):
        return None
    limit, seen, longest = or_default(threshold, MAX_WAITING), io_patterns.cores, io_patterns.waits[0]
    if min(time.value, seen.seconds) < MIN_WAIT_SECONDS or not context.is_unexplained(
        longest.line, longest.subject
    ):
        return None
    # Three sources must agree: the blocked calls, the scheduler, and the timed runs.
    blocked = sum(wait.amount for wait in io_patterns.waits) / 1e9
    share = min(blocked / seen.seconds, 1 - seen.runnable_seconds / seen.seconds, 1 - cpu.value / time.value)
    if share <= limit:
        return None
    fixes = (fix for calls, fix in _WAIT_FIXES.items() if longest.subject in calls)
    return RuleHit(
        f"the run spent {format_percent(share)} of its {format_seconds(time.value)} waiting, longest in "
        f"{longest.subject}{f' on line {longest.line}' if longest.line else ''} "
        f"({counted(longest.count, 'call')}, {format_seconds(longest.amount / 1e9)})",
        next(
            fixes, "faster code will not help: overlap the waits (threads or asyncio), or cache the answers"
        ),
        share,
        limit,
        longest.line,
    )
