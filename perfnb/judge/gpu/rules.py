"""Applying the GPU rules. A rule is one function, and its findings carry that function's name."""

from collections.abc import Mapping

from perfnb.judge.gpu.activity import activity_of
from perfnb.judge.gpu.count_rules import many_small_transfers, scalar_sync_loop, transfer_round_trip
from perfnb.judge.gpu.time_rules import gpu_idle, launch_bound, pageable_transfer, pcie_bottleneck
from perfnb.judge.gpu.timeline import timeline_of
from perfnb.model.check import Finding
from perfnb.model.gpu import GpuTrace

_COUNT_RULES = (scalar_sync_loop, transfer_round_trip, many_small_transfers)
_TIME_RULES = (pcie_bottleneck, pageable_transfer, launch_bound, gpu_idle)

RULE_NAMES = tuple(rule.__name__ for rule in (*_COUNT_RULES, *_TIME_RULES))
TIME_RULE_NAMES = tuple(rule.__name__ for rule in _TIME_RULES)


def gpu_findings(
    trace: GpuTrace, variant: str, thresholds: Mapping[str, float] | None = None
) -> list[Finding]:
    """Run the GPU rules, and return at most one warning for each.

    Causes that can be counted come before their effects on time.

    ``thresholds`` replace, by a rule's name, the limit that its finding reports.
    """
    activity = activity_of(trace)
    given = {name: (threshold,) for name, threshold in (thresholds or {}).items()}
    hits = {rule.__name__: rule(activity, *given.get(rule.__name__, ())) for rule in _COUNT_RULES}
    if timeline := timeline_of(activity):
        hits |= {rule.__name__: rule(timeline, *given.get(rule.__name__, ())) for rule in _TIME_RULES}
    return [
        Finding(name, "warn", f"{hit.evidence}; {hit.fix}", variant, hit.observed, hit.limit, hit.line)
        for name, hit in hits.items()
        if hit
    ]
