"""Applying the config file to the rules: which run, at what threshold, and which fail the check."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from perfnb.judge.advice import rules as advice
from perfnb.judge.host.custom import custom_rule_names
from perfnb.judge.policy.built_in import GPU_RULES, RULE_NAMES, adjusts_built_in, why_unmeasured
from perfnb.judge.policy.context import VariantContext
from perfnb.judge.policy.readings import call_count, format_share, time_share
from perfnb.model.check import Finding
from perfnb.model.config import Config, RuleSetting
from perfnb.model.errors import suggest
from perfnb.model.units import format_quantity


class RulePolicy:
    """The rule settings that cover one check."""

    def __init__(self, config: Config, check: str) -> None:
        self._failing = config.fail_on_severities
        self._settings = {rule.name: rule for rule in config.rules if rule.scope.covers(check)}

    @property
    def thresholds(self) -> dict[str, float]:
        return {
            name: rule.threshold
            for name, rule in self._settings.items()
            if rule.threshold is not None and adjusts_built_in(rule)
        }

    def findings(self, context: VariantContext, fired: list[Finding]) -> list[Finding]:
        """One variant's rule findings, at most one for each rule.

        ``fired`` holds the built-in rules' findings.
        """
        found = {finding.rule: finding for finding in fired}
        for name, rule in self._settings.items():
            outcome: Finding | str | None = None
            if rule.check and (not adjusts_built_in(rule) or _is_proxy(rule, context)):
                found.pop(name, None)
                outcome = _evaluate_check(rule, context)
            # A check that leaves the GPU alone cannot break the GPU's rules.
            elif (
                name in RULE_NAMES and name not in found and (name not in GPU_RULES or context.has_gpu_events)
            ):
                outcome = why_unmeasured(name, context)
            if isinstance(outcome, Finding):
                found[name] = outcome
            elif outcome and self._fails(rule):
                found[name] = Finding(name, "unmeasured", outcome, context.variant.name, None, rule.threshold)
        return list(self.with_severities(found.values()))

    def with_severities(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        """Drop the findings of disabled rules, and set the others' status from their configured severity."""
        for finding in findings:
            rule = self._settings.get(finding.rule)
            if rule and not rule.enabled:
                continue
            if finding.status == "warn" or (finding.status == "fail" and rule and rule.severity):
                finding = replace(finding, status="fail" if self._fails(rule) else "warn")
            yield finding

    def unknown(self, seen: Iterable[str]) -> Iterator[Finding]:
        """Report settings for rules that do not exist.

        That cannot be checked on reading: users register rules.
        """
        known = (*RULE_NAMES, *advice.RULE_NAMES, *custom_rule_names(), *seen)
        for name, rule in self._settings.items():
            if rule.check or name in known:
                continue
            hint = suggest(name, known)
            if rule.enabled or hint:
                message = "the config file sets this rule, but no rule has that name"
                gates = rule.enabled and self._fails(rule)
                remedy = hint or "; register it with @perfnb.rule, or give it a `check` key"
                yield Finding(name, "unmeasured" if gates else "warn", message + remedy)

    def _fails(self, rule: RuleSetting | None) -> bool:
        return ((rule and rule.severity) or "warning") in self._failing


def _is_proxy(rule: RuleSetting, context: VariantContext) -> bool:
    return rule.name == "pcie_bottleneck" and rule.check == "ratio" and not context.has_gpu_events


def _evaluate_check(rule: RuleSetting, context: VariantContext) -> Finding | str | None:
    """Evaluate a rule from the config: its finding if it fires, or why it could not be evaluated."""
    is_ratio, limit = rule.check == "ratio", rule.threshold or 0.0
    reading = (time_share if is_ratio else call_count)(context, rule.syscalls)
    if isinstance(reading, str):
        return reading
    if reading.value <= limit:
        return reading.gap and f"{reading.text}, and the trace is incomplete: {reading.gap}"
    written = format_share(limit) if is_ratio else format_quantity(limit, "count")
    message = f"{reading.text}, over the limit of {written}"
    message += f"; the largest share is from line {reading.line}" if reading.line else ""
    message += f" ({rule.description})" if rule.description else ""
    if _is_proxy(rule, context):
        message = (
            f"proxy figure from syscalls, which may be file I/O, since there are no GPU events: {message}"
        )
    return Finding(rule.name, "warn", message, context.variant.name, reading.value, limit, reading.line)
