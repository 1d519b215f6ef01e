"""Running the built-in host and GPU rules, and telling when their data is missing."""

from collections.abc import Mapping

from perfnb.judge.gpu import rules as gpu
from perfnb.judge.gpu.activity import activity_of
from perfnb.judge.gpu.timeline import timeline_of
from perfnb.judge.host import rules as host
from perfnb.judge.policy.context import VariantContext
from perfnb.model.check import Finding
from perfnb.model.config import RuleSetting

GPU_RULES = gpu.RULE_NAMES
RULE_NAMES = (*host.RULE_NAMES, *GPU_RULES)

_SHARE_RULES = (*gpu.TIME_RULE_NAMES, *host.SHARE_RULE_NAMES)


def built_in_findings(context: VariantContext, thresholds: Mapping[str, float]) -> list[Finding]:
    variant = context.variant
    findings = host.host_findings(context.measurement, variant, context.figures, thresholds)
    if variant.gpu and variant.gpu.events:
        findings += gpu.gpu_findings(variant.gpu, variant.name, thresholds)
    return findings


def adjusts_built_in(setting: RuleSetting) -> bool:
    """Whether the setting adjusts a built-in rule. A check that means something else replaces it."""
    if setting.name not in RULE_NAMES:
        return False
    if setting.name == "memory_thrashing" and setting.syscalls not in ((), ("mmap",)):
        return False
    return setting.check is None or (setting.check == "ratio") == (setting.name in _SHARE_RULES)


def why_unmeasured(rule: str, context: VariantContext) -> str | None:
    """Why a built-in rule could not have fired, for lack of data, or ``None``."""
    if rule in GPU_RULES:
        return _why_gpu_unmeasured(rule, context)
    if not context.trace:
        return context.missing("syscalls")
    if rule in host.LIVE_RULE_NAMES and not context.trace.io_patterns:
        return "the trace holds only totals of calls, and this rule needs a live run"
    return context.trace.gap and f"the trace is incomplete: {context.trace.gap}"


def _why_gpu_unmeasured(rule: str, context: VariantContext) -> str | None:
    if not (trace := context.variant.gpu):
        return context.missing("gpu")
    if trace.gap:
        return f"the GPU trace is incomplete: {trace.gap}"
    activity = activity_of(trace)
    if rule not in gpu.TIME_RULE_NAMES or not activity.work or timeline_of(activity):
        return None
    cause = activity.why_untimed("gpu.kernel_time") or activity.why_untimed("gpu.transfer_time")
    return cause or "some of the GPU's work has no times"
