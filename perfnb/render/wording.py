"""The sentences that every form of report shares."""

from datetime import UTC, datetime

from perfnb.model.check import Check, Comparison, Evidence, Figure
from perfnb.model.machine import Machine
from perfnb.model.measurement import Source
from perfnb.model.metrics import dimension_of
from perfnb.model.units import counted, format_bytes, format_number, format_percent, format_quantity

NOT_MEASURED = "not measured"
GOLDEN_BACKEND = "golden trace"
_MAX_CODE_CHARACTERS = 70
_MAX_NAMED_RESULTS = 3


def figure_text(metric: str, figure: Figure | None) -> str:
    if figure is None:
        return NOT_MEASURED
    if figure.basis == "range" and figure.low is not None and figure.high is not None:
        low, high = (format_quantity(end, dimension_of(metric)) for end in (figure.low, figure.high))
        return f"≤ {high}" if figure.low < figure.high / 100 else f"{low} to {high}"
    text = format_quantity(figure.value, dimension_of(metric))
    return {"lower bound": f"≥ {text}", "traced": f"{text} (traced)"}.get(figure.basis, text)


def utc_text(created: str) -> str:
    """A timestamp in UTC, to the second. A tool that rewrites JSON may have changed its zone."""
    try:
        moment = datetime.fromisoformat(created)
        return f"{moment.astimezone(UTC) if moment.tzinfo else moment:%Y-%m-%d %H:%M:%S}"
    except (ValueError, OverflowError):
        return created


def code_text(source: Source | None, line: int | None) -> str:
    return clipped(((source and source.line(line)) or "").strip(), _MAX_CODE_CHARACTERS)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def interval_text(figure: Figure) -> str:
    if figure.low is None or figure.high is None or figure.basis == "range":
        return ""
    return f"{format_quantity(figure.low, 'seconds')} to {format_quantity(figure.high, 'seconds')}"


def headline(check: Check) -> str:
    """A check's result in one sentence. Of several variants, it names the fastest that is not wrong."""
    if not check.comparisons:
        return _lone(check)
    best = min(check.comparisons, key=lambda each: (each.outputs == "different", each.ratio or 0))
    speed = _speed(best, check) + _if_warm(check, best.variant) + _of_kernels(check, best.variant)
    sentence = f"{best.variant} {speed}; {_compared(best, check)} {RESULTS[best.outputs]}"
    wrong = [each.variant for each in check.comparisons if each.outputs == "different" and each is not best]
    return sentence + (f". Results differ for {', '.join(wrong)}" if wrong else "")


def _of_kernels(check: Check, name: str) -> str:
    for each in check.kernel_comparisons:
        if each.variant == name and each.verdict in ("faster", "slower"):
            return f"; its kernels are {short_verdict(each)}"
    return ""


def _if_warm(check: Check, name: str) -> str:
    variants = check.measurement.variants
    is_warm = any(each.warm_cache for each in variants if each is variants[0] or each.name == name)
    return ", with a warm cache" * is_warm


def _compared(comparison: Comparison, check: Check) -> str:
    outputs = next(each.outputs for each in check.measurement.variants if each.name == comparison.variant)
    *names, last = (outputs and outputs.compared) or ("results",)
    if len(names) >= _MAX_NAMED_RESULTS:
        return f"{', '.join(names[: _MAX_NAMED_RESULTS - 1])} and {len(names) + 2 - _MAX_NAMED_RESULTS} more"
    return f"{', '.join(names)} and {last}" if names else last


_GPU_HEADLINES = (
    ("gpu.launches", "launch", "launches"),
    ("gpu.h2d_bytes", "uploaded", "uploaded"),
    ("gpu.d2h_bytes", "read back", "read back"),
    ("gpu.scalar_syncs", "scalar sync", "scalar syncs"),
)
_GOLDEN_HEADLINES = (("time", "a run"), ("memory", "of memory"), ("syscalls", "syscalls"))
RESULTS = {"equal": "equal", "different": "differ", "unchecked": "unchecked"}


def is_golden(check: Check) -> bool:
    """Whether it is a golden trace that was opened: figures, with no run or imported trace behind them."""
    variant = check.measurement.variants[0]
    backend = variant.syscalls.backend if variant.syscalls else GOLDEN_BACKEND
    return (
        bool(check.figures[variant.name]) and not (variant.first or variant.gpu) and backend == GOLDEN_BACKEND
    )


def _lone(check: Check) -> str:
    name = check.measurement.variants[0].name
    figures = check.figures[name]
    time = figures.get("time")
    if is_golden(check):
        held = [
            f"{figure_text(key, figures[key])} {noun}" for key, noun in _GOLDEN_HEADLINES if key in figures
        ]
        return f"a golden trace: {', '.join(filter(None, (*held, _gpu_clause(figures)))) or 'some counts'}"
    if (first := check.measurement.variants[0].first) and first.unfinished:
        return f"{name} left work running, so its time is not measured"
    if time is None or check.measurement.machine is None:
        if calls := figures.get("syscalls"):
            return f"{figure_text('syscalls', calls)} syscall{'s' * (calls.value != 1)} in an imported trace"
        return _gpu_clause(figures) or (
            "no launch or transfer was recorded" if figures else "nothing was measured"
        )
    if time.basis not in ("samples", "range"):
        sentence = f"{name} ran once, in {figure_text('time', time)}"
    else:
        interval = interval_text(time)
        sentence = f"{name} takes {figure_text('time', time)}" + (
            f", 99% interval {interval}" if interval else ""
        )
    sentence += _if_warm(check, name)
    if clause := _gpu_clause(figures):
        sentence += f"; {clause}"
    elif calls := figures.get("syscalls"):
        sentence += f"; {'at least ' * (calls.basis == 'lower bound')}{counted(int(calls.value), 'syscall')}"
    return sentence


def _gpu_clause(figures: dict[str, Figure]) -> str:
    parts = []
    for metric, one, many in _GPU_HEADLINES:
        if (figure := figures.get(metric)) and figure.value:
            parts.append(f"{figure_text(metric, figure)} {one if figure.value == 1 else many}")
    return ", ".join(parts)


def _speed(comparison: Comparison, check: Check) -> str:
    ratio, low, high = comparison.ratio, comparison.low, comparison.high
    baseline = check.measurement.variants[0].name
    if ratio is None:
        return f"and {baseline} each ran once, so there is no verdict on speed"
    if low is None or high is None:
        pairs = counted(comparison.pairs, "pair")
        return f"took {format_number(ratio)}× the time of {baseline} in {pairs}, too few for a verdict"
    if comparison.verdict == "same":
        return f"is as fast as {baseline}, within {format_percent(check.measurement.options.margin)}"
    if comparison.verdict == "faster":
        ratio, low, high = 1 / ratio, 1 / high, 1 / low
    if comparison.from_range:
        if comparison.verdict == "inconclusive":
            return f"cannot be told from {baseline} in so short a run"
        return f"is at least {ratio_text(low)}× {comparison.verdict} than {baseline}"
    interval = f"99% interval {ratio_text(low)} to {ratio_text(high)}"
    if comparison.verdict == "inconclusive":
        options = check.measurement.options  # below that range, the verdict was withheld
        claimed = options.expect and 1 / (1 + options.margin / 2) <= high <= 1 + options.margin
        outcome = "so it is no slower" if claimed else "which is inconclusive"
        return f"takes {ratio_text(ratio)}× the time of {baseline}, {interval}, {outcome}"
    return f"is {ratio_text(ratio)}× {comparison.verdict} than {baseline}, {interval}"


def ratio_text(value: float) -> str:
    """Format a ratio, with one more digit close to 1, where three would hide the difference."""
    return f"{value:.3f}" if 0.99 < value < 1.01 else format_number(value)


def short_verdict(comparison: Comparison) -> str:
    if comparison.ratio is None:
        return "no verdict"
    if comparison.verdict in ("faster", "slower"):
        if comparison.from_range and comparison.low and comparison.high:
            return f"≥ {format_number(max(comparison.low, 1 / comparison.high))}× {comparison.verdict}"
        return f"{format_number(max(comparison.ratio, 1 / comparison.ratio))}× {comparison.verdict}"
    return comparison.verdict


def summary(evidence: Evidence) -> str:
    """One line for a whole gate run."""
    statuses = [check.status for check in evidence.checks]
    tally = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(sorted(statuses)))
    return (
        counted(len(statuses), "check")
        + (f": {tally}" if tally else "")
        + _time_left_ungated(evidence)
        + "; the run is incomplete" * bool(evidence.problems)
    )


def _time_left_ungated(evidence: Evidence) -> str:
    """A clause to say that checks were held only to golden counts, which say nothing of speed."""
    if any(check.measurement.revisions for check in evidence.checks):
        return ""
    ungated = sum(map(_has_only_golden_counts, evidence.checks))
    where = f" in {counted(ungated, 'check')}" * (ungated < len(evidence.checks))
    return f"; time was not gated{where}: golden traces hold counts, and --against compares time" * bool(
        ungated
    )


def _has_only_golden_counts(check: Check) -> bool:
    options, findings = check.measurement.options, check.findings
    times = {figures["time"].value for figures in check.figures.values() if "time" in figures}
    limits_time = any(each.observed in times and each.status != "warn" for each in findings)
    has_golden = any(each.rule.partition(" ")[0] == "golden" for each in findings)
    return has_golden and not (limits_time or options.time_budgets or options.expect)


def machine_text(machine: Machine) -> str:
    libraries = ", ".join(f"{name} {version}" for name, version in machine.libraries.items())
    settings = "".join(f"; {name}={value}" for name, value in machine.environment.items())
    return (
        f"{machine.cpu}, {counted(machine.cores, 'core')}, {format_bytes(machine.memory_bytes)}; "
        f"{machine.system} {machine.release} {machine.architecture}; "
        f"{machine.interpreter}; {libraries}{settings}"
    )
