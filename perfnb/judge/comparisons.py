"""Each variant against the baseline: the verdict on time, and what would make it misleading."""

from collections.abc import Iterator

from perfnb.judge.cpu_time import opposed_text, opposing_cpu_ratio, unless_opposed
from perfnb.model.check import Comparison, Finding
from perfnb.model.difference import DifferenceKind
from perfnb.model.measurement import Measurement
from perfnb.model.reasons import Kind
from perfnb.model.samples import Sample
from perfnb.model.units import counted, format_number, format_percent
from perfnb.stats.paired import PairedRatio, min_pairs

MORE_WORK = "give the variants more data"
_TOTALS_SLACK = 1.25  # totals are far noisier than medians
_PICK = ". Fix the code, or choose what to compare with --compare NAME"
_WIDEN = "; if it is only rounding, allow it with --rtol or --atol"
_ADVICE: dict[str, str] = {
    DifferenceKind.VALUES: _PICK,
    DifferenceKind.TYPES: _PICK,
    DifferenceKind.ASPECTS: "",
}


def compare_variant(measurement: Measurement, index: int) -> Comparison:
    variant = measurement.variants[index]
    pairs = ((old.seconds, new.seconds) for old, new in measurement.samples.pairs(index))
    factors = measurement.variants[0].warm_factor, variant.warm_factor
    ratio = PairedRatio(len(measurement.variants), pairs, factors)
    low, high = ratio.interval or (None, None)
    outputs = variant.outputs.state if variant.outputs else "unchecked"
    verdict = unless_opposed(ratio.verdict(measurement.options.margin), measurement, variant.name)
    return Comparison(variant.name, ratio.ratio, low, high, len(ratio), verdict, outputs, factors != (1, 1))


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
    can_pick = not options.compare and variant.outputs.kind not in (Kind.NOT_UNDONE, Kind.NOT_COMPUTED)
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
            "raise --max-time or --margin"
        )
    yield Finding("verdict", "inconclusive", message, comparison.variant, comparison.ratio)


def why_no_interval(measurement: Measurement, comparison: Comparison) -> str:
    if measurement.ran_once:
        return f"there are no timed pairs, because {measurement.ran_once[0]}"
    needed = min_pairs(len(measurement.variants))
    return f"a verdict needs {needed} pairs, and there was time for {comparison.pairs}; raise --max-time"


def judge_totals(measurement: Measurement, index: int, comparison: Comparison) -> Iterator[Finding]:
    """Warn if the total times contradict the verdict, since a median misses rare slow calls."""
    pairs = [(_own_seconds(old), _own_seconds(new)) for old, new in measurement.samples.pairs(index)]
    if comparison.verdict == "inconclusive":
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


def _own_seconds(sample: Sample) -> float:
    return sample.seconds * max(0.01, 1 - (sample.lost_share or 0))
