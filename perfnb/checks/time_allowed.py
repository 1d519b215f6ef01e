"""Whether there is time to rerun code at all, and for which of the passes beside the samples."""

from __future__ import annotations

import math
from collections.abc import Sequence

from perfnb.checks.plan import Plan
from perfnb.checks.stopping import DEFAULT_SECONDS, STRETCH_SECONDS, stretch_rounds
from perfnb.model.metrics import collector_of
from perfnb.model.reasons import Kind, Reason
from perfnb.model.units import flag_seconds
from perfnb.stats.separation import FAR

_SLOW_SECONDS, _SLOW_IF_FAR_SECONDS = 1.0, 0.7
"""Variants that are far apart need only two runs of the slow one, so a bound pays off sooner."""
_PROMISING_GAP = 1.5
# Under --max-time, a pass that no budget needs runs only if the time left holds this many rounds.
_ROUNDS_TO_SPARE = {"syscalls": 4, "memory": 16, "lines": 16}
_ROUNDS_FOR_EVERYTHING = 18
# A check that ends with a bound keeps within so many runs of its slowest variant, or so many rounds.
_SLOWEST_RUNS, _SLOW_ROUNDS = 3.2, 6.5
_NEGLIGIBLE_SHARE = 0.05


def is_slow_comparison(plan: Plan, estimates: Sequence[float]) -> bool:
    """Whether a verdict should come from a few runs, since ten pairs would take long."""
    cap = plan.options.max_seconds
    compares = len(estimates) > 1 and plan.options.pairing == "baseline" and not plan.observer
    is_short_of_time = cap is None or cap < _ROUNDS_FOR_EVERYTHING * sum(estimates)
    least = _SLOW_IF_FAR_SECONDS if max(estimates) >= FAR * min(estimates) else _SLOW_SECONDS
    return compares and is_short_of_time and max(estimates) >= least


def too_slow(plan: Plan, estimates: Sequence[float]) -> Reason | None:
    """Why variants that take so long are not to be rerun."""
    variants, seconds, (baseline, *others) = len(estimates), sum(estimates), estimates
    if (limit := plan.options.max_seconds) is None:
        is_apart = (max(baseline, each) >= _PROMISING_GAP * min(baseline, each) for each in others)
        if is_slow_comparison(plan, estimates) and any(is_apart):
            return None
        limit = DEFAULT_SECONDS if variants == 1 else STRETCH_SECONDS / stretch_rounds(variants)
    if seconds <= limit:
        return None
    if variants == 1:
        return Reason(Kind.RUN_TOO_SLOW, amount=seconds, limit=limit)
    enough = flag_seconds((stretch_rounds(variants) + 1) * seconds)
    return Reason(Kind.ROUND_TOO_SLOW, detail=enough, amount=seconds, limit=limit)


def enough_for_everything(estimates: Sequence[float]) -> str:
    """A --max-time that gives an interval and every pass, even if the runs are a little slower next time."""
    return flag_seconds(1.25 * _ROUNDS_FOR_EVERYTHING * sum(estimates))


def is_needed(plan: Plan, collector: str) -> bool:
    """Whether a budget, a claim or a golden trace depends on that pass."""
    options = plan.options
    needed = {collector_of(budget.metric) for budget in options.budgets if budget.metric[:6] != "first."}
    needed |= {"memory"} if "less-memory" in options.expect or plan.has_stored_memory else set()
    needed |= {"syscalls"} if "gpu" in needed else set()  # one pass traces both
    return collector in needed


def has_time_for(plan: Plan, collector: str, estimates: Sequence[float], spent: float) -> bool:
    """Whether a pass fits in what is left of --max-time."""
    if plan.options.max_seconds is None:
        return True
    rounds = 2 if is_needed(plan, collector) else _ROUNDS_TO_SPARE[collector]
    return plan.options.max_seconds - spent >= rounds * sum(estimates)


def spare_seconds(estimates: Sequence[float], spent: float, *, is_bound: bool) -> float:
    """What a comparison of slow code has left for memory and lines, where nothing depends on those.

    ``spent`` includes the real runs. ``is_bound`` says that its verdict came from a few runs.
    """
    slowest, a_round = max(estimates), sum(estimates)
    if not is_bound and stretch_rounds(len(estimates)) * a_round <= STRETCH_SECONDS:
        return math.inf
    allowed = _SLOWEST_RUNS * slowest if slowest >= FAR * (a_round - slowest) else _SLOW_ROUNDS * a_round
    return max(allowed - spent, _NEGLIGIBLE_SHARE * slowest)
