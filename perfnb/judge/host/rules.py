"""Applying the host rules. A rule is one function, and its findings carry that function's name."""

from collections.abc import Mapping

from perfnb.judge.host.call_rules import memory_thrashing, subprocess_in_loop, tight_syscall_loop
from perfnb.judge.host.context import RuleContext
from perfnb.judge.host.file_rules import failed_lookups, repeated_open, small_io
from perfnb.judge.host.time_rules import mostly_waiting, thread_oversubscription
from perfnb.model.check import Figure, Finding
from perfnb.model.measurement import Measurement, Variant

# Specific rules come first, and later rules skip the calls that those account for.
_RULES = (
    subprocess_in_loop,
    small_io,
    repeated_open,
    failed_lookups,
    memory_thrashing,
    tight_syscall_loop,
    thread_oversubscription,
    mostly_waiting,
)

RULE_NAMES = tuple(rule.__name__ for rule in _RULES)
SHARE_RULE_NAMES = (mostly_waiting.__name__,)
"""The rules whose thresholds are shares of the run. The other rules' are counts."""
LIVE_RULE_NAMES = tuple(rule.__name__ for rule in (repeated_open, thread_oversubscription, mostly_waiting))
"""The rules that need ``io_patterns``, which an imported trace lacks."""


def host_findings(
    measurement: Measurement, variant: Variant, figures: dict[str, Figure], thresholds: Mapping[str, float]
) -> list[Finding]:
    """Run the host rules, and return at most one warning for each. ``thresholds`` overrides their limits."""
    trace = measurement.trace_of(variant)
    if trace is None:
        return []
    cores = measurement.machine.cores if measurement.machine else None
    context = RuleContext(trace, figures, cores, used_gpu=bool(variant.gpu and variant.gpu.events))
    findings = []
    for name, rule in zip(RULE_NAMES, _RULES, strict=True):
        if hit := rule(context, thresholds.get(name)):
            context = context._replace(earlier=(*context.earlier, hit))
            message = f"{hit.evidence}; {hit.fix}"
            findings.append(Finding(name, "warn", message, variant.name, hit.observed, hit.limit, hit.line))
    return findings
