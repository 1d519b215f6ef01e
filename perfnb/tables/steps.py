"""Summarising a sweep: a ``Step`` for the check at each size, and one finding for each cause."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from msgspec.structs import replace

from perfnb.judge.budgets import judge_budget
from perfnb.judge.figures import divided
from perfnb.model.budgets import Budget
from perfnb.model.cases import Matchup, Reading, Size, Step, size_text
from perfnb.model.check import Check, Figure, Finding
from perfnb.model.measurement import Measurement
from perfnb.model.metrics import RATE_METRICS
from perfnb.model.options import Work
from perfnb.stats.paired import PairedRatio

_MAX_SIZES = 6


def step_of(size: Size, check: Check, *, refined: bool) -> Step:
    measurement = check.measurement
    readings = tuple(_reading(check, index) for index in range(len(measurement.variants)))
    ran_once = next(iter(measurement.ran_once), None)
    return Step(size, readings, tuple(_matchups(measurement)), refined, ran_once, _brief(check.lost_share))


def lasting_findings(check: Check, *, refined: bool) -> list[Finding]:
    """The findings of one size that the sweep reports. Advice comes from the largest size alone.

    Limits and claims are for the sizes that the user chose, but a wrong result counts anywhere.
    """
    if refined:
        return wrong_results(check)
    return [
        finding
        for finding in check.findings
        if finding.status not in ("pass", "warn")
        or (finding.status == "warn" and finding.rule[:7] == "budget ")
        if finding.rule != "interrupted"
    ]


def wrong_results(check: Check) -> list[Finding]:
    return [finding for finding in check.findings if (finding.rule, finding.status) == ("outputs", "fail")]


def merged_findings(by_size: Mapping[Size, Sequence[Finding]], label: str) -> Iterator[Finding]:
    """Merge findings that repeat across sizes. Each has the smallest size's words, and the others."""
    groups: dict[tuple[str, str | None, str], list[tuple[Size, Finding]]] = {}
    for size in sorted(by_size):
        for finding in by_size[size]:
            groups.setdefault((finding.rule, finding.variant, finding.status), []).append((size, finding))
    for (size, first), *rest in groups.values():
        others = ", ".join(size_text(each) for each, _ in rest[:_MAX_SIZES])
        more = f" and {len(rest) - _MAX_SIZES} more" * (len(rest) > _MAX_SIZES)
        also = f" (also at {others}{more})" if rest else ""
        yield replace(first, message=f"at {label} {size_text(size)}{also}, {first.message}", size=size)


def at_smaller_sizes(budget: Budget, measurement: Measurement, index: int) -> Iterator[Finding]:
    """What a budget would say of one variant at a sweep's other sizes, as far as their steps tell."""
    if not (sweep := measurement.sweep):
        return
    variant, by_size = measurement.variants[index], {}
    for step in (step for step in sweep.steps[:-1] if not step.refined):
        reading = step.readings[index]
        if (figure := _figure(reading, budget.metric)) is None:
            message = f"{budget.metric} was not kept; run the sweep with this budget to judge it there"
            by_size[step.size] = [
                Finding(f"budget {budget.text}", "unmeasured", message, variant.name, None, budget.limit)
            ]
            continue
        work = Work(*(reading.rates.get(metric, 0) * (reading.seconds or 0) * 1e9 for metric in RATE_METRICS))
        options = replace(measurement.options, variant_work=(work,) * len(measurement.variants))
        lost = step.lost_share if step.lost_share and step.lost_share > options.margin else 0.0
        finding = judge_budget(budget, replace(measurement, options=options), variant, figure, lost)
        by_size[step.size] = [] if finding.status == "pass" else [finding]
    yield from merged_findings(by_size, sweep.label)


def _figure(reading: Reading, metric: str) -> Figure | None:
    if metric == "memory" and reading.memory is not None:
        return Figure(reading.memory, "lower bound" if reading.memory_is_bound else "count")
    if (
        not reading.samples or reading.seconds is None
    ):  # the step does not hold what tracing added to the only run
        return None
    time = Figure(reading.seconds, "samples", reading.low, reading.high)
    if metric in reading.rates:
        return divided(reading.rates[metric] * reading.seconds, time)
    return time if metric == "time" else None


def _reading(check: Check, index: int) -> Reading:
    variant = check.measurement.variants[index]
    figures = check.figures[variant.name]
    time, memory = figures.get("time"), figures.get("memory")
    return Reading(
        variant.name,
        (_brief(time.value) or 0.0) if time else None,
        check.measurement.samples.variant.count(index),
        _brief(time.low) if time else None,
        _brief(time.high) if time else None,
        memory.value if memory else None,
        {metric: _brief(figures[metric].value) or 0.0 for metric in RATE_METRICS if metric in figures},
        variant.outputs.state if variant.outputs else None,
        bool(memory and memory.basis == "lower bound"),
    )


def _matchups(measurement: Measurement) -> Iterator[Matchup]:
    """Compare every two variants, on the rounds that they share. All pairs share one error rate."""
    names = [variant.name for variant in measurement.variants]
    times = [[sample.seconds for sample in measurement.samples.of_variant(i)] for i in range(len(names))]
    pairs = list(combinations(range(len(names)), 2))
    for earlier, later in pairs:
        factors = measurement.variants[earlier].warm_factor, measurement.variants[later].warm_factor
        ratio = PairedRatio(len(pairs) + 1, zip(times[earlier], times[later], strict=True), factors)
        figures = map(_brief, (ratio.ratio, *(ratio.interval or (None, None))))
        yield Matchup(names[later], names[earlier], ratio.verdict(measurement.options.margin), *figures)


def _brief(value: float | None) -> float | None:
    """Round to five digits, which keeps the evidence of a long sweep small."""
    return None if value is None else float(f"{value:.5g}")
