"""Deciding whether the evidence supports an ``--expect``."""

from collections.abc import Iterator
from statistics import median
from typing import Literal

from msgspec.structs import replace

from perfnb.interop.assessment import assess_pairs
from perfnb.judge.comparisons import MORE_WORK, how_to_decide, why_no_interval
from perfnb.judge.cpu_time import opposed_text, opposing_cpu_ratio
from perfnb.judge.figures import lost_share
from perfnb.model.check import Check, Comparison, Figure, Finding, Status, worst
from perfnb.model.measurement import Measurement
from perfnb.model.options import Claim
from perfnb.model.revisions import Assessment
from perfnb.model.runs import run_records, typical_loss
from perfnb.model.units import counted, format_bytes, format_percent
from perfnb.render.devices import load_text
from perfnb.render.wording import ratio_text
from perfnb.stats.contention import outweighs_contention

_MEMORY_NOISE_BYTES = 512  # a few frames and temporaries
_KINDS: dict[Claim, Literal["primary", "control", "memory"]] = {
    "faster": "primary",
    "not-slower": "control",
    "less-memory": "memory",
}


def judge_claim(
    claim: Claim,
    measurement: Measurement,
    comparison: Comparison,
    figures: dict[str, dict[str, Figure]],
    lost: float,
) -> Finding:
    options, baseline = measurement.options, measurement.variants[0].name
    observed = comparison.ratio
    if claim == "less-memory":
        old, new = (figures[name].get("memory") for name in (baseline, comparison.variant))
        status, message = _memory(measurement, comparison.variant, old, new)
        observed = new.value / old.value if old and new and old.value else None
        if status == "pass":  # saving memory at the cost of time is a trade-off, so it must also be no slower
            timing, words = _time("not-slower", measurement, comparison, lost)
            status = worst((status, timing))
            message += "" if timing == "pass" else f", but it must also be no slower: {words}"
    else:
        status, message = _time(claim, measurement, comparison, lost)
    if status == "pass" and lost_share(measurement) is None:
        message += "; contention cannot be measured on this system"
    if comparison.outputs == "different":
        status, message = "fail", f"a wrong result supports no claim ({message})"
    elif comparison.outputs == "unchecked" and not options.no_compare and status in ("pass", "inconclusive"):
        status, message = "unmeasured", f"{message}, but the results are unchecked"
    return Finding(f"expect {claim}", status, message, comparison.variant, observed)


def assessed(check: Check) -> Check:
    """Add the fixed-threshold assessment of each claim.

    Revisions without a claim are assessed as a control.
    """
    refused = check.measurement.revisions and any(finding.rule == "identity" for finding in check.findings)
    if check.assessments or refused or "baseline" in check.measurement.unmeasured:
        return check
    indices = range(1, len(check.comparisons) + 1)
    return replace(check, assessments=tuple(a for i in indices for a in _assessments(check.measurement, i)))


def _assessments(measurement: Measurement, index: int) -> Iterator[Assessment]:
    revisions = measurement.revisions
    claims = measurement.options.expect or (("not-slower",) if revisions else ())
    runs = list(run_records(measurement, index)) if claims else []
    runtime = bool(revisions and revisions.is_runtime)
    for kind in dict.fromkeys(_KINDS[claim] for claim in claims):
        answer = assess_pairs(
            runs, len(runs) // 2, primary=kind == "primary", runtime=runtime, memory=kind == "memory"
        )
        yield Assessment(
            measurement.variants[index].name,
            "runtime" if runtime and kind == "control" else kind,
            answer["accepted"],
            tuple(answer["reasons"]),
            answer.get("median_time_ratio"),
            answer.get("time_ratio_limit"),
        )


def _time(claim: Claim, measurement: Measurement, comparison: Comparison, lost: float) -> tuple[Status, str]:
    ratio, low, high, margin = comparison.ratio, comparison.low, comparison.high, measurement.options.margin
    pair = "process pair" if measurement.revisions else "pair"
    if ratio is None or low is None or high is None:
        if measurement.revisions:
            return "unmeasured", f"it was timed in only {counted(comparison.pairs, pair)}"
        return "unmeasured", why_no_interval(measurement, comparison)
    baseline, pairs = measurement.variants[0].name, counted(comparison.pairs, pair)
    if comparison.verdict == "faster":  # the same way up as the headline
        speed, ends = (
            f"is {ratio_text(1 / ratio)}× faster than",
            f"{ratio_text(1 / high)} to {ratio_text(1 / low)}",
        )
    else:
        speed, ends = f"takes {ratio_text(ratio)}× the time of", f"{ratio_text(low)} to {ratio_text(high)}"
    message = f"it {speed} {baseline} (99% interval {ends}, {pairs})"
    if comparison.from_range and comparison.verdict == "faster":
        message = f"it is {ends}× faster than {baseline}"
    elif comparison.from_range:
        message = f"it takes {ends}× the time of {baseline}"
    verdict = comparison.verdict
    if verdict == "inconclusive" and (cpu := opposing_cpu_ratio(measurement, comparison.variant)):
        return "inconclusive", f"{message}, but {opposed_text(cpu)}"
    if verdict == "slower":
        return "fail", message
    if claim == "faster" and verdict != "faster" and (verdict == "same" or low >= 1):
        return "fail", f"{message}, which is no gain beyond the margin of {format_percent(margin)}"
    if verdict == "inconclusive" and (claim == "faster" or high > 1 + margin):
        remedy = MORE_WORK if comparison.from_range else how_to_decide(measurement, comparison)
        return "inconclusive", f"{message}, which does not settle it; {remedy}"
    if lost and not _outweighs_contention(measurement, high, lost):
        busy = (
            f"the typical sample lost {format_percent(lost)} waiting for a core; repeat on a quieter machine"
        )
        return "inconclusive", f"{message}, but {busy}"
    if measurement.gpu_slowdown > 1 and high * measurement.gpu_slowdown >= 1:
        return "inconclusive", f"{message}, but {load_text(measurement.gpu_load)}; repeat on a quieter GPU"
    return "pass", message


def _outweighs_contention(measurement: Measurement, high: float, lost: float) -> bool:
    samples, real = measurement.samples.of_variant(0), measurement.variants[0].first
    if real and not samples:  # a slow baseline, of which there are only traced runs
        return outweighs_contention(high, real.seconds, real.cpu_seconds, lost)
    seconds, cpu = median(each.seconds for each in samples), median(each.cpu_seconds for each in samples)
    return outweighs_contention(high, seconds, cpu, typical_loss(samples) or 0.0)


def _memory(
    measurement: Measurement, name: str, old: Figure | None, new: Figure | None
) -> tuple[Status, str]:
    if old is None or new is None:
        return "unmeasured", f"memory was not measured: {measurement.unmeasured.get('memory')}"
    peaks = [
        f"{'at least ' * (each.basis == 'lower bound')}{format_bytes(each.value)}" for each in (new, old)
    ]
    message = f"its peak is {peaks[0]}, against {peaks[1]}"
    saves = new.value * (1 + measurement.options.margin) + _MEMORY_NOISE_BYTES < old.value
    if old.basis == "lower bound" or (saves and new.basis == "lower bound"):
        both = (each for each in measurement.variants if each.name in (name, measurement.variants[0].name))
        if gap := next((each.memory.gap for each in both if each.memory and each.memory.gap), None):
            return "unmeasured", f"{message}, which does not settle it: {gap}"
        cause = measurement.ran_once[0] if measurement.ran_once else "--max-time ran out"
        return (
            "unmeasured",
            f"memory was not measured in a separate rerun, so only lower bounds are known: {cause}",
        )
    return "pass" if saves else "fail", message
