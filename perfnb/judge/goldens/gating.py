"""Comparing a whole check with its golden trace."""

from msgspec.structs import replace

from perfnb.judge.goldens.comparable import InterpreterChange
from perfnb.judge.goldens.counts import DEFAULT_DEVIATION, judge_counts
from perfnb.judge.goldens.times import judge_time
from perfnb.model.check import Check, Finding
from perfnb.model.config import Config
from perfnb.model.golden import Golden


def golden_findings(check: Check, golden: Golden, config: Config, deviation: float | None) -> list[Finding]:
    """Compare a check with its golden trace.

    ``deviation``, from its baseline entry, overrides the threshold.
    """
    measurement = check.measurement
    deviation = next(
        each for each in (deviation, config.count_threshold, DEFAULT_DEVIATION) if each is not None
    )
    findings: list[Finding] = []
    interpreter = measurement.machine.interpreter if measurement.machine else None
    change = InterpreterChange.between(golden.machine.get("interpreter"), interpreter)
    for variant in measurement.judged:
        stored = golden.variant_for(variant.name, only=len(measurement.judged) == 1)
        if stored is None:
            message = (
                "the golden trace has no such variant; record it with --update-golden (perfnb check: "
                "--update; pytest: --perfnb-update)"
            )
            findings.append(Finding("golden", "unmeasured", message, variant.name))
            continue
        findings += judge_counts(check, variant, stored, deviation, change)
        if "time" in stored.metrics:
            index = measurement.variants.index(variant)
            findings += judge_time(check, index, golden, stored.metrics["time"], config.time_threshold)
    if len(golden.variants) > 1:
        gone = golden.variants.keys() - {variant.name for variant in measurement.variants}
        findings += (
            Finding("golden", "warn", f"the variant {name!r} is gone from the check") for name in sorted(gone)
        )
    return [regression(finding, config) for finding in findings]


def regression(finding: Finding, config: Config) -> Finding:
    excused = finding.status == "fail" and not config.fail_on_regression
    return replace(finding, status="warn") if excused else finding
