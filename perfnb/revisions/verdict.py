"""Judging one check across two revisions or interpreters: its results, its counts and its time."""

from collections.abc import Iterator

from msgspec.structs import replace

from perfnb.interop.identity import validate_identity
from perfnb.judge.claims import assessed, judge_claim
from perfnb.judge.comparisons import judge_outputs, judge_totals, judge_unchecked
from perfnb.judge.cpu_time import opposed_text, opposing_cpu_ratio, unless_opposed
from perfnb.judge.figures import lost_share
from perfnb.judge.goldens.comparable import InterpreterChange
from perfnb.judge.goldens.counts import DEFAULT_DEVIATION, Wording, judge_counts
from perfnb.judge.goldens.gating import regression
from perfnb.judge.goldens.making import golden_of
from perfnb.judge.hidden_costs import judge_hidden_costs, qualify_claim
from perfnb.judge.syscall_times import with_fitting_times
from perfnb.judge.verdict import NO_CONFIG, all_figures
from perfnb.model.check import Check, Comparison, Finding, Status
from perfnb.model.config import Config
from perfnb.model.measurement import Measurement
from perfnb.model.metrics import collector_of
from perfnb.model.revisions import Revisions, Slowdown
from perfnb.model.runs import paired_ratio, rounds_by_pair, run_records
from perfnb.model.samples import Samples
from perfnb.model.units import counted, format_number, format_percent, format_seconds
from perfnb.stats.processes import ProcessRatio

TIME_RULE = "against time"


def judge_revisions(measurement: Measurement, config: Config = NO_CONFIG) -> Check:
    """Judge a measurement of two sides. Budgets and rules are left to the working tree's own check."""
    measurement = with_fitting_times(measurement)
    figures, summaries = all_figures(measurement)
    revisions, options = measurement.revisions, measurement.options
    assert revisions is not None
    # An interval from the pooled samples would take no account of each process's bias.
    figures = {
        name: {metric: replace(figure, low=None, high=None) for metric, figure in each.items()}
        for name, each in figures.items()
    }
    comparison, lost = _comparison(measurement, revisions), lost_share(measurement)
    check = Check(measurement, figures, (comparison,), (), lost, summaries)
    try:
        validate_identity(revisions.manifest, run_records(measurement, 1))
    except ValueError as error:
        message = (
            "the comparison is refused, because something other than the code differs between the "
            f"sides: {error}"
        )
        return replace(check, findings=(Finding("identity", "unmeasured", message, comparison.variant),))
    regressions = (_time(measurement, revisions, comparison, config), *_counts(check, revisions, config))
    contended = lost if lost is not None and lost > options.margin else 0.0
    claims = (judge_claim(claim, measurement, comparison, figures, contended) for claim in options.expect)
    findings = (
        *judge_outputs(measurement, 1),
        *judge_unchecked(measurement, 1),
        *(regression(finding, config) for finding in regressions),
        *_rare_slow_runs(measurement, comparison, regressions[0]),
        *(qualify_claim(claim, measurement, figures) for claim in claims),
        *(each for side in measurement.variants for each in judge_hidden_costs(side, figures[side.name])),
    )
    return assessed(replace(check, findings=findings))


def _comparison(measurement: Measurement, revisions: Revisions) -> Comparison:
    variant, ratios = measurement.variants[1], list(map(paired_ratio, rounds_by_pair(measurement)))
    ratio = ProcessRatio(ratios, len(revisions.looks))
    low, high = ratio.interval or (None, None)
    outputs = variant.outputs.state if variant.outputs else "unchecked"
    verdict = unless_opposed(ratio.verdict(measurement.options.margin), measurement, variant.name)
    return Comparison(variant.name, ratio.ratio, low, high, len(ratio), verdict, outputs)


def _time(measurement: Measurement, revisions: Revisions, comparison: Comparison, config: Config) -> Finding:
    ratio, low, high = comparison.ratio, comparison.low, comparison.high
    limit, threshold = 1 + revisions.time_threshold, format_percent(revisions.time_threshold)
    pairs = counted(comparison.pairs, "process pair")
    if ratio is None or low is None or high is None:
        message = f"time was not compared: {measurement.unmeasured.get('time') or f'only {pairs} timed it'}"
        return Finding(TIME_RULE, "unmeasured", message, comparison.variant, ratio, limit)
    status: Status
    if _is_undecided_slowdown(measurement, comparison, limit):
        cpu = opposing_cpu_ratio(measurement, comparison.variant)
        status = "unmeasured" if config.fail_on_regression else "warn"
        outcome = (
            f"but {opposed_text(cpu)}"
            if cpu
            else f"which is past the threshold of {threshold}, but not for certain; raise --pairs "
            "(pytest: --perfnb-pairs), or repeat on a quieter machine"
        )
    elif comparison.verdict == "faster":
        message = (
            f"it is {format_number(1 / ratio)}× faster than {measurement.variants[0].name} (99% interval "
            f"{format_number(1 / high)} to {format_number(1 / low)}, {pairs})"
        )
        return Finding(TIME_RULE, "pass", message, comparison.variant, ratio, limit)
    elif high <= limit:
        status, outcome = "pass", f"within the threshold of {threshold}"
    elif ratio > limit:
        status, outcome = "fail", f"past the threshold of {threshold}{_where(revisions)}"
    else:
        status, outcome = (
            "inconclusive",
            f"which does not settle the threshold of {threshold}; raise --pairs (pytest: --perfnb-pairs)",
        )
    message = (
        f"it takes {format_number(ratio)}× the time of {measurement.variants[0].name} (99% interval "
        f"{format_number(low)} to {format_number(high)}, {pairs}), {outcome}"
    )
    return Finding(TIME_RULE, status, message, comparison.variant, ratio, limit)


def _is_undecided_slowdown(measurement: Measurement, comparison: Comparison, limit: float) -> bool:
    if comparison.ratio is None or comparison.low is None:
        return False
    if cpu := opposing_cpu_ratio(measurement, comparison.variant):
        return max(cpu, comparison.ratio) > limit
    return comparison.ratio > limit >= comparison.low and comparison.verdict != "slower"


def needs_more_pairs(check: Check) -> bool:
    """Whether its time seems past the threshold, and the pairs so far neither show that nor rule it out."""
    revisions = check.measurement.revisions
    assert revisions is not None
    return _is_undecided_slowdown(check.measurement, check.comparisons[0], 1 + revisions.time_threshold)


def _where(revisions: Revisions) -> str:
    def growth(each: Slowdown) -> str:
        line, source = (f":{each.line}", f", {each.source}") if each.line else ("", "")
        return (
            f"{each.function} ({each.file}{line}{source}) grew by {format_seconds(each.after - each.before)}"
        )

    found = (revisions.slower_lines or revisions.slower_functions)[:2]
    return "; " + " and ".join(map(growth, found)) if found else ""


def _rare_slow_runs(measurement: Measurement, comparison: Comparison, time: Finding) -> Iterator[Finding]:
    """Warn if the total times show a slowdown that each pair's median misses, such as a rare slow call."""
    if time.status != "pass" or measurement.ran_once:
        return
    for finding in judge_totals(measurement, 1, replace(comparison, verdict="same")):
        if (total := finding.observed or 0) > (time.limit or 1):
            message = (
                f"the typical run is within the threshold, but in total it takes {format_number(total)}× the "
                f"time of {measurement.variants[0].name}: a few runs are very slow. See report.samples"
            )
            yield replace(finding, message=message)


def is_settled(check: Check) -> bool:
    """Whether to stop before the last look: more pairs could hardly change the status."""
    (comparison,) = check.comparisons
    if comparison.outputs == "different":
        return True
    low, high = comparison.low or 0, comparison.high or 0
    return not needs_more_pairs(check) and not any(
        finding.status == "inconclusive" or (finding.rule == TIME_RULE and low <= (finding.limit or 0) < high)
        for finding in check.findings
        if finding.rule != "outputs"
    )


def _counts(check: Check, revisions: Revisions, config: Config) -> Iterator[Finding]:
    """Compare the sides' counts, using the baseline's run as a golden trace, with the same slack."""
    old, new = check.measurement.variants
    alone = replace(check.measurement, variants=(old,), samples=Samples())
    gpu = {name: summary for name, summary in check.gpu.items() if name == old.name}
    only = Check(alone, {old.name: check.figures[old.name]}, (), (), None, gpu)
    golden, trace = golden_of(only, "", None).variants[old.name], alone.trace_of(old)
    if trace and trace.gap:
        message = f"syscalls were not compared, because those of {old.name} are lower bounds: {trace.gap}"
        yield Finding("against counts", "warn", message, new.name)
        kept = {key: value for key, value in golden.metrics.items() if collector_of(key) != "syscalls"}
        golden = replace(golden, metrics=kept)
    deviation = DEFAULT_DEVIATION if config.count_threshold is None else config.count_threshold
    arms = (revisions.manifest[arm] for arm in ("baseline", "candidate"))
    change = InterpreterChange.between(*(arm.get("software") for arm in arms))
    wording = Wording(old.name, remedy="", without_memory="memory was not compared")
    for finding in judge_counts(check, new, golden, deviation, change, wording):
        yield replace(
            finding,
            rule=f"against {finding.rule.partition(' ')[2] or 'counts'}",
            status="warn" if finding.status == "unmeasured" else finding.status,
        )
