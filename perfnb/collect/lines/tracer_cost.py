"""Taking the syscall tracer's cost out of a run's lines, and bounding the error of doing so."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from perfnb.collect.lines.places import Position
from perfnb.collect.lines.tally import Error, Spent, Tally
from perfnb.model.syscalls import OthersStops, SyscallTrace

_BLOCKED = 2
"""Calls that take this many times the tracer's cost were really waiting."""
_MAX_SLOWDOWN = 10
"""On a busy machine a stop can take this many times what the tracer has estimated."""
_MAX_EXCESS = 0.1
"""So much of the estimated cost may have been the calls' own time."""
_MAX_SHORTFALL, _MAX_COLD_SHARE = 0.3, 0.75
"""Code runs on cold caches after a stop. That adds at most these shares of the cost, and of what is left."""


def discount_tracer(
    tally: Tally, trace: SyscallTrace, cpu_per_call: float, others: Mapping[int | None, OthersStops]
) -> None:
    """Subtract the tracer's cost from each line: ``cpu_per_call`` for each stop, and the wait during it."""
    calls: Counter[int | None] = Counter()
    for row in trace.rows:
        calls[row.line] += row.calls
    calls -= Counter({line: each.calls for line, each in others.items()})
    own_seconds = max(0.0, trace.overhead_seconds - sum(each.seconds for each in others.values()))
    cost = own_seconds / max(1, calls.total())
    blocked: defaultdict[int | None, float] = defaultdict(float)
    for row in trace.rows:
        if row.seconds and row.seconds > _BLOCKED * cost * row.calls:
            blocked[row.line] += row.seconds
    under: defaultdict[int | None, list[Position]] = defaultdict(list)
    for position in tally.spent:
        under[position.checked_line].append(position)
    for line, positions in under.items():
        unexplained = sum(tally.spent[each].waiting for each in positions) - blocked[line]
        waiting = max(0.0, min(unexplained, _MAX_SLOWDOWN * cost * calls[line]))
        for position, share in _shares_of_calls(tally, positions, cost, cpu_per_call).items():
            _discount_stops(tally, position, share * waiting, share * calls[line], cost, cpu_per_call)
    for line, stops in others.items():  # the line that waits for a worker thread has given it its time
        _discount_waits(tally, list(dict.fromkeys(under[line] + under[None])), stops.seconds)


def _shares_of_calls(
    tally: Tally, positions: list[Position], cost: float, cpu_per_call: float
) -> dict[Position, float]:
    """Where under one checked line its calls were made.

    Stops show as both waiting and running, so a line that only sleeps or only computes made few.
    """
    waiting_per_cpu = max(1.0, cost / cpu_per_call - 1) if cpu_per_call else 1.0
    spent = {each: tally.spent[each] for each in positions}
    signs = {at: min(s.waiting, (s.python + s.native) * waiting_per_cpu) for at, s in spent.items()}
    signs = signs if any(signs.values()) else {at: sum(s) for at, s in spent.items()}
    total = sum(signs.values())
    return {position: sign / total for position, sign in signs.items() if sign}


def _discount_stops(
    tally: Tally, position: Position, waiting: float, calls: float, cost: float, cpu_per_call: float
) -> None:
    spent, cpu = tally.spent[position], calls * cpu_per_call
    native = min(spent.native, cpu)
    taken = Spent(min(spent.python, cpu - native), native, min(spent.waiting, waiting))
    tally.take_off(position, taken)
    # Half of a stop is a wait for a core, and the rest is the tracer's turn.
    tally.queued_seconds = max(0.0, tally.queued_seconds - taken.waiting / 2)
    left = sum(tally.spent[position])
    below = min(_MAX_COLD_SHARE * left, _MAX_SHORTFALL * calls * cost)
    tally.add_error(position, Error(below, min(sum(taken), _MAX_EXCESS * calls * cost)))


def _discount_waits(tally: Tally, positions: list[Position], seconds: float) -> None:
    """Take others' stops off the waiting. Whether the run waited for all of them, or none, is not known."""
    total = sum(tally.spent[each].waiting for each in positions)
    for position in positions if total else ():
        spent = tally.spent[position]
        delay = seconds * spent.waiting / total
        taken = min(spent.waiting, delay)
        tally.take_off(position, Spent(waiting=taken))
        tally.add_error(position, Error(min(sum(spent) - taken, delay), taken))
