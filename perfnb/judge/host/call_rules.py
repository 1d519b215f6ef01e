"""The rules about processes, memory and calls that are made again and again."""

from collections import Counter

from perfnb.judge.host.context import RuleContext, or_default, own_calls
from perfnb.judge.rule_hit import RuleHit, heaviest_line, mostly_from, subject
from perfnb.model.syscalls import OPENS, READS, SCHEDULER_CALLS, WRITES, SyscallRow
from perfnb.model.units import format_bytes

MAX_PROCESSES = 10
MAX_MAPPINGS = 200
MAX_REPEATS = 2_000
TIGHT_SECONDS = 250e-6
"""Above this much CPU time per call, the calls are not what makes the run slow."""
TIGHT_SEEK_SECONDS = 25e-6
"""Libraries ask for a file's position between pieces of real work: matplotlib does for every glyph."""

_MEMORY_CALLS = frozenset(("mmap", "munmap", "mremap", "madvise", "mprotect", "brk"))
# These have rules of their own, or come once with each file or block that the code really needs.
_NOT_A_LOOP = SCHEDULER_CALLS | _MEMORY_CALLS | OPENS | {"close", "getdents64", "unlink", "unlinkat"}
_BULK = READS | WRITES | {"sendfile", "splice", "copy_file_range"}
_LOOP_FIXES = {
    (
        "stat",
        "lstat",
        "fstat",
        "newfstatat",
        "statx",
    ): "call it once and keep the result; os.scandir gives file types without a stat call",
    ("poll", "ppoll", "select", "pselect6", "epoll_wait", "epoll_pwait", "wait4", "waitid", *_BULK): (
        "block with a timeout until there is something to do, instead of polling"
    ),
    ("nanosleep", "clock_nanosleep"): "sleep once, or wait on an event",
    ("getrandom",): "draw all the random bytes in one call",
    (
        "getpid",
    ): "call it once, before the loop; in a notebook each print() makes it too, so print less often",
}


def subprocess_in_loop(context: RuleContext, threshold: float | None) -> RuleHit | None:
    limit = or_default(threshold, MAX_PROCESSES)
    if context.trace.io_patterns:
        # A pool's workers are all alive at once.
        worst = context.largest(
            each for each in context.trace.io_patterns.processes if each.count > 2 * each.amount
        )
        count, line, program = (worst.count, worst.line, worst.subject) if worst else (0, None, "")
    else:  # a search of PATH fails many times for each program, so the errors must be known
        rows = context.rows(("execve", "execveat"))
        count, line, program = sum(row.calls - row.errors for row in rows if row.errors is not None), None, ""
    if count <= limit:
        return None
    return RuleHit(
        f"{subject(line)} started {context.number(count)} processes{f' ({program})' if program else ''}, "
        "and each pays for its own start-up",
        "start one process for all the inputs, keep a pool, or do the work in this process",
        count,
        limit,
        line,
        whole_line=True,
    )


def memory_thrashing(context: RuleContext, threshold: float | None) -> RuleHit | None:
    fix = "allocate once, outside the loop, and reuse the memory (out= or in-place operators in NumPy)"
    if threshold is not None:  # a configured threshold counts every mmap call
        by_line = Counter({row.line: row.calls for row in context.trace.rows if row.syscall == "mmap"})
        count, line = (
            sum(row.calls for row in context.trace.rows if row.syscall == "mmap"),
            heaviest_line(by_line),
        )
        evidence = f"the run made {context.number(count)} mmap calls{mostly_from(line)}"
        return RuleHit(evidence, fix, count, threshold, line) if count > threshold else None
    if context.trace.io_patterns:
        worst = context.largest(context.trace.io_patterns.mappings)
        count, line = (worst.count, worst.line) if worst else (0, None)
        size = f" ({format_bytes(worst.amount)} in all)" if worst else ""
    else:
        count, line, size = sum(row.calls for row in context.rows(("mmap",))), None, ""
    # Memory that is kept is the result, not churn.
    freed = sum(own_calls(row) for row in context.rows(("munmap",)))
    if count <= MAX_MAPPINGS or 2 * freed < count:
        return None
    return RuleHit(
        f"{subject(line)} mapped memory {context.number(count)} times{size} and gave most of it back, "
        "and fresh pages are faulted in and zeroed each time",
        fix,
        count,
        MAX_MAPPINGS,
        line,
    )


def tight_syscall_loop(context: RuleContext, threshold: float | None) -> RuleHit | None:
    limit = or_default(threshold, MAX_REPEATS)
    by_line: Counter[int | None] = Counter()
    for row in context.trace.rows:
        by_line[row.line] += 0 if row.syscall in SCHEDULER_CALLS else own_calls(row)
    loops = [
        row
        for row in context.trace.rows
        if own_calls(row) > limit
        and context.is_unexplained(row.line, row.syscall)
        and _is_idle(row)
        # Working through many files makes several calls in turn, and none of them stands out.
        and 2 * own_calls(row) >= by_line[row.line]
        and _is_tight(context, row)
    ]
    if not loops:
        return None
    worst = max(loops, key=own_calls)
    fixes = (fix for calls, fix in _LOOP_FIXES.items() if worst.syscall in calls)
    return RuleHit(
        f"{subject(worst.line)} called {worst.syscall} {context.number(own_calls(worst))} times, "
        "with little work in between",
        next(fixes, "move the call out of the loop, or do the work in batches"),
        own_calls(worst),
        limit,
        worst.line,
    )


def _is_idle(row: SyscallRow) -> bool:
    """Whether the calls got little done. A transfer that fails is a poll."""
    return 2 * (row.errors or 0) > row.calls if row.syscall in _BULK else row.syscall not in _NOT_A_LOOP


def _is_tight(context: RuleContext, row: SyscallRow) -> bool:
    cpu = context.figures.get("cpu")
    seconds = cpu.value if cpu else row.seconds  # an imported trace knows at most the time in the calls
    each = TIGHT_SEEK_SECONDS if row.syscall == "lseek" else TIGHT_SECONDS
    return seconds is None or seconds <= each * own_calls(row)
