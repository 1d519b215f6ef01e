"""Filling in the fields that version 0.1.0 did not store, from the sentences that it did.

This is the only code that reads perfnb's own English. That wording is fixed, since the files exist.
"""

import re

from msgspec.structs import replace

from perfnb.model.cases import Sweep, size_text
from perfnb.model.check import Check, Finding
from perfnb.model.measurement import Variant
from perfnb.model.reasons import Kind
from perfnb.model.tuning import Trial

_TRANSIENT = re.compile(
    r"^its worker was lost|out.?of.?memory|MemoryAllocation"
    r"|(Memory|Import|NotFound|Permission|Timeout|OS)Error",
    re.IGNORECASE,
)


def migrate_check(check: Check) -> Check:
    """Fill in an old check's missing fields. A check that already has them is returned unchanged."""
    measurement, findings = check.measurement, check.findings
    measurement = replace(measurement, variants=tuple(map(_variant, measurement.variants)))
    if tuning := measurement.tuning:
        measurement = replace(
            measurement, tuning=replace(tuning, trials=tuple(map(migrate_trial, tuning.trials)))
        )
    if sweep := measurement.sweep:
        findings = tuple(_finding(each, sweep) for each in findings)
    return replace(check, measurement=measurement, findings=findings)


def migrate_trial(trial: Trial) -> Trial:
    if trial.kind or not trial.reason:
        return trial
    kind = Kind.NOT_TRIED if trial.reason.startswith("not tried") else Kind.QUOTED
    transient = trial.status == "error" and bool(_TRANSIENT.search(trial.reason))
    return replace(trial, kind=kind.value, transient=transient)


def _variant(variant: Variant) -> Variant:
    outputs = variant.outputs
    if outputs is None or outputs.kind or outputs.state != "unchecked":
        return variant
    kind = Kind.NOT_UNDONE if " could not be undone before " in outputs.detail else Kind.QUOTED
    return replace(variant, outputs=replace(outputs, kind=kind.value))


def _finding(finding: Finding, sweep: Sweep) -> Finding:
    for step in sweep.steps if finding.size is None else ():
        place = f"at {sweep.label} {size_text(step.size)}"
        if finding.message.startswith((f"{place}, ", f"{place} (")):
            return replace(finding, size=step.size)
    return finding
