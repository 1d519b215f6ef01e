"""Each variant against the baseline: the verdict on time, and what would make it misleading."""

import math
from collections.abc import Iterator
from operator import truediv
from statistics import median

from perfnb.judge.cpu_time import opposed_text, opposing_cpu_ratio, unless_opposed
from perfnb.model.check import Comparison, Finding
from perfnb.model.difference import DifferenceKind
from perfnb.model.measurement import Measurement
from perfnb.model.reasons import Kind
from perfnb.model.units import counted, flag_seconds, format_number, format_percent, format_wait
from perfnb.stats import separation
from perfnb.stats.paired import PairedRatio, min_pairs, time_to_decide
from perfnb.stats.separation import Bound, Runs

MORE_WORK = "give the variants more data"
_TOTALS_SLACK = 1.25  # totals are far noisier than medians
_PICK = ". Fix the code, or choose what to compare with --compare NAME"
_WIDEN = "; if it is only rounding, allow it with --rtol or --atol"
_ADVICE: dict[str, str] = {
    DifferenceKind.VALUES: _PICK,
    DifferenceKind.STRUCTURE: _PICK,
    DifferenceKind.TYPES: _PICK,
    DifferenceKind.ASPECTS: "",
    Kind.INHERITS_ANSWER.value: _PICK,
}


def compare_variant(measurement: Measurement, index: int) -> Comparison:
    variant = measurement.variants[index]
    pairs = ((old.seconds, new.seconds) for old, new in measurement.samples.pairs(index))
    factors = measurement.variants[0].warm_factor, variant.warm_factor
    ratio = PairedRatio(len(measurement.variants), pairs, factors)
    low, high = ratio.interval or (None, None)
    outputs = variant.outputs.state if variant.outputs else "unchecked"
    if ratio.interval is None and (bound := _bound(measurement, index)):
        verdict = unless_opposed(bound.verdict, measurement, variant.name)
        times = (_typical_seconds(measurement, each) for each in (index, 0))
        typical = min(max(truediv(*times), bound.low), bound.high)
        return Comparison(variant.name, typical, bound.low, bound.high, len(ratio), verdict, outputs, True)
    verdict = unless_opposed(ratio.verdict(measurement.options.margin), measurement, variant.name)
    return Comparison(variant.name, ratio.ratio, low, high, len(ratio), verdict, outputs, factors != (1, 1))


def _bound(measurement: Measurement, index: int) -> Bound | None:
    if measurement.pace is None or measurement.sweep:  # their own rules chose which runs to make
        return None
    old, new = (_runs(measurement, each) for each in (0, index))
    return separation.bound(old, new, len(measurement.variants), measurement.options.margin)


def _runs(measurement: Measurement, index: int) -> Runs:
    variant, samples = measurement.variants[index], measurement.samples.of_variant(index)
    return Runs(variant.traced_runs, [each.span for each in samples], variant.warm_factor)


def _typical_seconds(measurement: Measurement, index: int) -> float:
    """A variant's typical time, as its figure gives it: the median sample, or else the real run."""
    times, real = (
        [each.seconds for each in measurement.samples.of_variant(index)],
        measurement.variants[index].first,
    )
    return real.seconds if real and not times else median(times)


def judge_outputs(measurement: Measurement, index: int) -> Iterator[Finding]:
    variant, baseline = measurement.variants[index], measurement.variants[0]
    if variant.outputs and variant.outputs.state == "different":
        advice = _ADVICE.get(variant.outputs.kind, _PICK + _WIDEN)
        message = f"the results differ from {baseline.name}'s: {variant.outputs.detail}{advice}"
        yield Finding("outputs", "fail", message, variant.name)


def judge_unchecked(measurement: Measurement, index: int) -> Iterator[Finding]:
    variant, options = measurement.variants[index], measurement.options
    if not variant.outputs or variant.outputs.state != "unchecked" or options.no_compare:
        return
    message = f"the results are unchecked: {variant.outputs.detail}"
    if variant.outputs.kind == Kind.HAS_NO_RESULTS:  # only counts were ever to be compared
        yield Finding("outputs", "warn", message, variant.name)
        return
    any_result = (Kind.NOT_UNDONE, Kind.NOT_COMPUTED, Kind.MAY_INHERIT_MEMORY)
    can_pick = not options.compare and variant.outputs.kind not in any_result
    remedy = f"Give {'--compare NAME to pick a result, or ' * can_pick}--no-compare to judge speed alone"
    yield Finding("outputs", "inconclusive", f"{message}. {remedy}", variant.name)


def judge_no_verdict(measurement: Measurement, comparison: Comparison) -> Iterator[Finding]:
    """Explain an inconclusive comparison that has no claim. A claim has a finding of its own."""
    if comparison.verdict != "inconclusive" or comparison.outputs == "different":
        return
    if comparison.low is None:
        message = why_no_interval(measurement, comparison)
    elif cpu := opposing_cpu_ratio(measurement, comparison.variant):
        message = opposed_text(cpu)
    elif comparison.from_range:
        message = f"the ranges of the two times overlap; {MORE_WORK}"
    else:
        margin = format_percent(measurement.options.margin)
        message = (
            f"{counted(comparison.pairs, 'pair')} show neither a difference nor times within {margin}; "
            f"{how_to_decide(measurement, comparison)}"
        )
    yield Finding("verdict", "inconclusive", message, comparison.variant, comparison.ratio)


def why_no_interval(measurement: Measurement, comparison: Comparison) -> str:
    if measurement.ran_once:
        return f"there are no timed pairs, because {measurement.ran_once[0]}"
    needed = min_pairs(len(measurement.variants))
    message = f"a verdict needs {needed} pairs, and there was time for {comparison.pairs}"
    if (pace := measurement.pace) is None:
        return f"{message}; raise --max-time"
    real_round = sum(each.first.seconds for each in measurement.variants if each.first)
    a_round = pace.sampling_seconds / comparison.pairs if comparison.pairs else real_round
    seconds = pace.before_seconds + (needed + 2) * a_round
    return (
        f"{message}; it would take about {format_wait(seconds)}, so give --max-time {flag_seconds(seconds)}"
    )


def how_to_decide(measurement: Measurement, comparison: Comparison) -> str:
    """What would settle an inconclusive interval."""
    pace, ratio, low, high = measurement.pace, comparison.ratio, comparison.low, comparison.high
    longer = (
        time_to_decide(ratio, low, high, measurement.options.margin) if ratio and low and high else math.inf
    )
    if pace is None or longer == math.inf:
        return f"raise {'--pairs' if measurement.revisions else '--max-time'} or --margin"
    seconds = pace.before_seconds + longer * pace.sampling_seconds
    return (
        f"a verdict would take about {format_wait(seconds)}, "
        f"so give --max-time {flag_seconds(seconds)} or a wider --margin"
    )


def judge_totals(measurement: Measurement, index: int, comparison: Comparison) -> Iterator[Finding]:
    """Warn if the total times contradict the verdict, since a median misses rare slow calls."""
    pairs = [(old.span.low, new.span.low) for old, new in measurement.samples.pairs(index)]
    if comparison.verdict == "inconclusive" or len(pairs) < 3:
        return
    # One stall on either side may be the machine's doing, and the clocks cannot always tell.
    pairs.sort(key=lambda pair: pair[1] - pair[0])
    old, new = (sum(side) for side in zip(*pairs[1:-1], strict=True))
    total = new / old
    same_slack = max(_TOTALS_SLACK, 1 + measurement.options.margin)
    agrees = {
        "faster": total < max(1.0, (comparison.ratio or 1) * _TOTALS_SLACK),
        "slower": total > min(1.0, (comparison.ratio or 1) / _TOTALS_SLACK),
        "same": 1 / same_slack < total < same_slack,
    }[comparison.verdict]
    if not agrees:
        slow = measurement.variants[index if total > 1 else 0].name
        message = (
            f"the typical run is {'the same' if comparison.verdict == 'same' else comparison.verdict}, "
            "but in "
            f"total it takes {format_number(total)}× the baseline's time: "
            f"a few runs of {slow} are very slow. "
            "Look for them in report.samples"
        )
        yield Finding("rare_slow_runs", "warn", message, comparison.variant, total)
