"""What the card says of a comparison of revisions."""

import re
import statistics
from collections.abc import Iterator, Mapping

from perfnb.model.check import Check
from perfnb.model.metrics import dimension_of
from perfnb.model.revisions import ARM_FIELDS, SHARED_FIELDS, Revisions, Slowdown
from perfnb.model.runs import paired_ratio, rounds_by_pair, typical_loss
from perfnb.model.units import counted, format_number, format_percent, format_seconds
from perfnb.render import wording
from perfnb.render.panel import Panel
from perfnb.render.table import Table, numbers, words

_SHA256 = re.compile(r"\b([0-9a-f]{12})[0-9a-f]{28,52}\b")
_MAX_CHARACTERS, _MAX_MODULES = 300, 8


def revisions_panel(check: Check) -> Panel | None:
    revisions = check.measurement.revisions
    if revisions is None:
        return None
    tables = (
        *_slowdowns(check, revisions),
        _pairs(check),
        _counts(check),
        _manifest(check, revisions),
    )
    return Panel(
        headline="with the changes to the benchmark's own code, " * revisions.own_benchmarks
        + _headline(check),
        tables=[table for table in tables if table.rows],
        method=list(_method(check, revisions)),
    )


def _headline(check: Check) -> str:
    (comparison,), baseline = check.comparisons, check.measurement.variants[0].name
    ratio, low, high = comparison.ratio, comparison.low, comparison.high
    if any(finding.rule == "identity" for finding in check.findings):
        return f"{comparison.variant} cannot be compared with {baseline}"
    if ratio is None or low is None or high is None:
        speed = f"was not timed against {baseline}"
    else:
        if comparison.verdict == "faster":
            ratio, low, high = 1 / ratio, 1 / high, 1 / low
        speed = (
            f"is {format_number(ratio)}× {comparison.verdict} than {baseline}"
            if comparison.verdict in ("faster", "slower")
            else f"takes {format_number(ratio)}× the time of {baseline}"
        ) + (
            f", 99% interval {format_number(low)} to {format_number(high)} "
            f"over {counted(comparison.pairs, 'process pair')}"
        )
    return f"{comparison.variant} {speed}; results {wording.RESULTS[comparison.outputs]}"


def _slowdowns(check: Check, revisions: Revisions) -> Iterator[Table]:
    times = numbers(*(variant.name for variant in check.measurement.variants), "growth")

    def figures(each: Slowdown) -> Iterator[str]:
        times = each.before, each.after, each.after - each.before
        return (format_seconds(seconds) if seconds else "not seen" for seconds in times)

    rows = [(each.function, each.file, *figures(each)) for each in revisions.slower_functions]
    yield Table("Functions that got slower", words("function", "file") + times, rows)
    rows = [
        (f"{each.file}:{each.line}", each.function, *figures(each), each.source)
        for each in revisions.slower_lines
    ]
    yield Table(
        "Lines that got slower",
        words("line", "function") + times + words("code"),
        rows,
        remark="Times are those of one run, without the calls to your other functions.",
    )


def _pairs(check: Check) -> Table:
    rows = []
    for number, rounds in enumerate(rounds_by_pair(check.measurement)):
        sides = list(zip(*rounds, strict=True))
        times = (format_seconds(statistics.median(one.seconds for one in side)) for side in sides)
        lost = max((share for side in sides if (share := typical_loss(side)) is not None), default=None)
        waited = wording.NOT_MEASURED if lost is None else format_percent(round(lost, 4))
        rows.append((str(number), *times, _ratio(paired_ratio(rounds)), f"{len(rounds):,}", waited))
    names = (variant.name for variant in check.measurement.variants)
    return Table(
        "Process pairs",
        numbers("pair", *names, "ratio", "rounds", "lost to others"),
        rows,
        remark="A pair's ratio is the median over its rounds, which may not be the ratio of the two medians.",
    )


def _ratio(ratio: float) -> str:
    return f"{ratio:.3f}" if ratio >= 0.1 else format_number(ratio)


def _counts(check: Check) -> Table:
    names = [variant.name for variant in check.measurement.variants]
    old, new = (check.figures[name] for name in names)
    metrics = [
        metric
        for metric in sorted(old.keys() | new.keys())
        if dimension_of(metric) != "seconds"
        and not metric.startswith("first.")
        and ("." not in metric or any(metric in side and side[metric].value for side in (old, new)))
    ]
    rows = [
        (metric, *(wording.figure_text(metric, side.get(metric)) for side in (old, new)))
        for metric in metrics
    ]
    rows.sort(key=lambda row: row[1] == row[2])
    grew = any(
        each.status == "fail" and each.rule.removeprefix("against ") in metrics for each in check.findings
    )
    return Table("Counts", words("metric") + numbers(*names), rows, folded=not grew)


def _manifest(check: Check, revisions: Revisions) -> Table:
    manifest = revisions.manifest
    shared = [(field, "both", _shown(manifest.get(field))) for field in ("comparison_kind", *SHARED_FIELDS)]
    rows = []
    arms = [arm if isinstance(arm := manifest.get(key), Mapping) else {} for key in ("baseline", "candidate")]
    names = [variant.name for variant in check.measurement.variants]
    for field in (*ARM_FIELDS, "software"):
        values = [arm.get(field) for arm in arms]
        if values[0] == values[1]:
            shared.append((field, "both", _shown(values[0])))
        else:
            rows += [(field, name, _shown(value)) for name, value in zip(names, values, strict=True)]
    for name, arm in zip(names, ("baseline", "candidate"), strict=True):
        files = revisions.modules.get(arm, ())
        more = f" and {len(files) - _MAX_MODULES:,} more" * (len(files) > _MAX_MODULES)
        rows.append(("imported from its own copy", name, _shown(", ".join(files[:_MAX_MODULES])) + more))
    remark = "Hashes are shortened; report.identity has them in full."
    return Table("What was compared", words("field", "side", "value"), rows + shared, remark, folded=True)


def _shown(value: object) -> str:
    if isinstance(value, Mapping):
        value = ", ".join(f"{key}={item}" for key, item in value.items())
    return wording.clipped(_SHA256.sub(r"\1", str(value or "none")), _MAX_CHARACTERS)


def _method(check: Check, revisions: Revisions) -> Iterator[str]:
    if not revisions.pairs:
        return
    order = "one after the other" if check.measurement.ran_once else "their samples interleaved"
    yield (
        f"Each process pair is two fresh kernels, {order} in random order. Each process has its own bias, "
        "so a pair counts as one observation. The interval is a Student's t interval on the pairs' log "
        "ratios."
    )
    if len(revisions.looks) > 1:
        looks = ", ".join(map(str, revisions.looks))
        yield (
            f"The comparison could stop after {looks} pairs, and the 1% error rate is shared between "
            "those stopping points."
        )
