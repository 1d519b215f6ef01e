"""Costs that distort the timed runs (caches, compiling, drawing, printing), and what they do to a pass."""

from collections.abc import Iterator

from msgspec.structs import replace

from perfnb.model.budgets import Budget
from perfnb.model.check import Comparison, Figure, Finding
from perfnb.model.measurement import Measurement, Variant, WarmCache
from perfnb.model.metrics import RATE_METRICS, collector_of
from perfnb.model.units import format_seconds

_MIN_COMPILE_SHARE = 0.05
_SINGLE_RUN_SLACK = 1.5
_DRAWN_LATER = "the time leaves out drawing its figure"


def judge_hidden_costs(variant: Variant, figures: dict[str, Figure]) -> Iterator[Finding]:
    if (time := figures.get("time")) is None:
        return
    if cache := variant.warm_cache:
        message = (
            f"reruns hit {_cache_text(cache)}: {_cold_text(cache)}, and a rerun takes "
            f"{format_seconds(time.value)}. To time it cold, build the object or clear the cache "
            "in the variant. To time it warm, call it once in the set-up"
        )
        yield Finding("warm_cache", "warn", message, variant.name, cache.cold_seconds)
    if (compiling := variant.compiling) and compiling.seconds >= _MIN_COMPILE_SHARE * time.value:
        message = (
            f"every run compiles: {compiling.package} takes about "
            f"{format_seconds(min(compiling.seconds, time.value))} of its {format_seconds(time.value)}. "
            "Define the compiled function in the set-up or an earlier cell, and only call it here"
        )
        yield Finding("compiles_every_run", "warn", message, variant.name, compiling.seconds)


def qualify_budget(
    finding: Finding, budget: Budget, variant: Variant, figure: Figure, rate_work: float
) -> Finding:
    """Downgrade a passing time budget unless it also holds with the costs that the samples leave out.

    A rate is ``rate_work`` over the time.
    """
    if finding.status != "pass" or collector_of(budget.metric) != "time":
        return finding
    if variant.first and variant.first.draws_later:
        return _inconclusive(finding, _DRAWN_LATER)
    if budget.metric == "first.time":
        return finding
    if (printing := variant.printing_seconds) and budget.metric in ("time", *RATE_METRICS):
        is_rate = budget.metric in RATE_METRICS
        worst = rate_work / (rate_work / figure.value + printing) if is_rate else figure.value + printing
        if not budget.holds(worst, worst):
            return _inconclusive(finding, _printing_text("it", printing))
    if (cache := variant.warm_cache) is None:
        return finding
    cold = cache.cold_seconds
    if budget.metric in RATE_METRICS:
        cold = rate_work / cold
    if budget.holds(cold, cold):
        return finding
    return _inconclusive(finding, f"that is with a warm cache, and {_cold_text(cache)}")


def judge_printing(
    measurement: Measurement, comparison: Comparison, figures: dict[str, dict[str, Figure]]
) -> Iterator[Finding]:
    """Downgrade a good verdict that the cost of the variant's extra printing could reverse."""
    variant = next(each for each in measurement.variants if each.name == comparison.variant)
    if comparison.verdict in ("faster", "same") and (
        cause := _printing_doubt(measurement, variant, figures, must_gain=comparison.verdict == "faster")
    ):
        yield Finding("printing", "inconclusive", cause, variant.name)


def _printing_doubt(
    measurement: Measurement, variant: Variant, figures: dict[str, dict[str, Figure]], *, must_gain: bool
) -> str | None:
    baseline = measurement.variants[0]
    old, new = (figures[each.name].get("time") for each in (baseline, variant))
    if not (old and new and (extra := variant.printing_seconds - baseline.printing_seconds) > 0):
        return None
    limit = old.value * (1 if must_gain else 1 + measurement.options.margin)
    return _printing_text(f"only {variant.name}", extra) if new.value + extra > limit else None


def qualify_claim(
    finding: Finding, measurement: Measurement, figures: dict[str, dict[str, Figure]]
) -> Finding:
    """Downgrade a claim's verdict if costs that the samples leave out could reverse it."""
    baseline = measurement.variants[0]
    variant = next(each for each in measurement.variants if each.name == finding.variant)
    if finding.status == "fail" and _beats_cold_baseline(finding, baseline, variant, figures[variant.name]):
        return _inconclusive(
            finding, f"reruns of {baseline.name} hit a cache, and its real run was slower than this variant"
        )
    if finding.status != "pass":
        return finding
    if variant.first and variant.first.draws_later:
        return _inconclusive(finding, _DRAWN_LATER)
    if cause := _printing_doubt(measurement, variant, figures, must_gain=finding.rule == "expect faster"):
        return _inconclusive(finding, cause)
    # This variant's real run may have hit a cache that the baseline's real run filled.
    if baseline.warm_cache:
        return _inconclusive(
            finding, f"reruns of {baseline.name} hit a cache, which this variant may have hit too"
        )
    if cache := variant.warm_cache:
        old = figures[baseline.name]["time"]
        # A peak of memory has no cold figure at all.
        if finding.rule == "expect less-memory" or cache.cold_seconds * _SINGLE_RUN_SLACK > (
            old.low or old.value
        ):
            return _inconclusive(
                finding,
                f"that is with a warm cache: {_cold_text(cache)}, "
                f"against {format_seconds(old.value)} for {baseline.name}",
            )
    return finding


def _beats_cold_baseline(
    claim: Finding, baseline: Variant, variant: Variant, figures: dict[str, Figure]
) -> bool:
    """Whether a claim on time failed only against a warm cache."""
    is_wrong = variant.outputs and variant.outputs.state == "different"
    if is_wrong or claim.rule == "expect less-memory" or not baseline.warm_cache:
        return False
    seconds = variant.warm_cache.cold_seconds if variant.warm_cache else figures["time"].value
    return seconds < baseline.warm_cache.cold_seconds


def _inconclusive(finding: Finding, cause: str) -> Finding:
    return replace(finding, status="inconclusive", message=f"{finding.message}, but {cause}")


def _printing_text(who: str, seconds: float) -> str:
    return (
        f"reruns leave out what {who} prints, which may take {format_seconds(seconds)}. "
        "Move the printing out of the checked code"
    )


def _cold_text(cache: WarmCache) -> str:
    run = "this cell's earlier check" if cache.from_earlier_check else "the real run"
    return f"{run} took {format_seconds(cache.cold_seconds)}"


def _cache_text(cache: WarmCache) -> str:
    kind = "a cache or an earlier result" if cache.from_earlier_check else "a cache"
    return kind + (f" in {', '.join(f'`{name}`' for name in cache.names)}" if cache.names else "")
