"""Taking the syscall tracer's cost out of a run's lines."""

from collections import Counter, defaultdict

from perfnb.collect.lines.places import Position
from perfnb.collect.lines.tally import Tally
from perfnb.model.syscalls import SyscallTrace

_BLOCKED = 2
"""Calls that take this many times the tracer's cost were really waiting."""
_MAX_SLOWDOWN = 10
"""On a busy machine a stop can take this many times what the tracer has estimated."""


def discount_tracer(tally: Tally, trace: SyscallTrace, cpu_per_call: float) -> None:
    """Subtract the tracer's cost from each line: ``cpu_per_call`` for each stop, and the wait during it."""
    cost = trace.overhead_seconds / max(1, sum(row.calls for row in trace.rows))
    calls: Counter[int | None] = Counter()
    blocked: defaultdict[int | None, float] = defaultdict(float)
    for row in trace.rows:
        calls[row.line] += row.calls
        if row.seconds and row.seconds > _BLOCKED * cost * row.calls:
            blocked[row.line] += row.seconds
    under: defaultdict[int | None, list[Position]] = defaultdict(list)
    for position in tally.spent:
        under[position.checked_line].append(position)
    for line, positions in under.items():
        unexplained = sum(tally.spent[each].waiting for each in positions) - blocked[line]
        stopped = tally.take_off(positions, "waiting", min(unexplained, _MAX_SLOWDOWN * cost * calls[line]))
        tally.queued_seconds = max(0.0, tally.queued_seconds - stopped / 2)  # the rest was the tracer's turn
        tally.take_off(positions, "native", cpu_per_call * calls[line])
