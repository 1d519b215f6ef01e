"""Applying the config file to the rules of advice."""

from collections.abc import Iterator

from perfnb.judge.advice.rules import RULE_NAMES, advise
from perfnb.judge.host.custom import custom_rule_names
from perfnb.model.advice import MIN_SECONDS, Advice
from perfnb.model.check import Finding
from perfnb.model.config import Config
from perfnb.model.lines import MIN_SAMPLES, LineProfile
from perfnb.model.measurement import Measurement, Variant
from perfnb.model.units import counted


class AdvicePolicy:
    """The settings that cover one check or profile. A rule of the user's replaces one of the same name."""

    def __init__(self, config: Config, name: str) -> None:
        settings = [rule for rule in config.rules if rule.name in RULE_NAMES and rule.scope.covers(name)]
        self._off = {rule.name for rule in settings if rule.check or not rule.enabled} | {
            *custom_rule_names()
        }
        self._thresholds = {rule.name: rule.threshold for rule in settings if rule.threshold is not None}
        self._gating = {
            rule.name
            for rule in settings
            if rule.name not in self._off and rule.severity in config.fail_on_severities
        }

    def advice(self, lines: LineProfile | None, variant: str | None = None) -> list[Advice]:
        return advise(lines, self._thresholds, self._off, variant) if lines else []

    def findings(self, measurement: Measurement, variant: Variant, advice: list[Advice]) -> Iterator[Finding]:
        """Turn advice into findings, for the rules that the config gives a failing severity."""
        if not _has_python_lines(measurement, variant):
            return
        for rule in sorted(self._gating):
            if first := next(
                (each for each in advice if (each.rule, each.variant) == (rule, variant.name)), None
            ):
                message = f"`{first.source}` {first.evidence}"
                yield Finding(rule, "fail", message, variant.name, first.share, self._thresholds.get(rule))
            elif not _is_too_quick(variant) and not (variant.lines and variant.lines.has_enough_samples):
                yield Finding(rule, "unmeasured", _why_unmeasured(variant), variant.name)


def _has_python_lines(measurement: Measurement, variant: Variant) -> bool:
    """Whether advice applies. A command, an imported trace and a search are never profiled by line."""
    return variant.first is not None and not (measurement.is_command or measurement.tuning)


def _why_unmeasured(variant: Variant) -> str:
    if variant.lines is None:
        return "its lines were not sampled; remove --trace none, or limit the rule with applies_to"
    return (
        f"its lines got {counted(variant.lines.samples, 'sample')}, and the rule needs {MIN_SAMPLES}; "
        "give the code more work, or limit the rule with applies_to"
    )


def _is_too_quick(variant: Variant) -> bool:
    """Whether no rule could have advice for it."""
    return variant.first is not None and variant.first.seconds < MIN_SECONDS
