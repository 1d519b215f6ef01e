"""What the card says of a sweep over input size."""

from collections.abc import Iterator, Sequence

from perfnb.model.cases import Crossover, Matchup, Reading, Step, Sweep, size_text, wrong_variants
from perfnb.model.metrics import RATE_METRICS
from perfnb.model.units import counted, format_number, format_percent, format_seconds
from perfnb.render.panel import Curves, Panel, Point
from perfnb.render.table import Table, numbers, words
from perfnb.render.wording import NOT_MEASURED

_MAX_IN_HEADLINE, _MAX_MARKS, _MAX_SIZES = 2, 6, 4


def sweep_panel(sweep: Sweep, margin: float) -> Panel:
    tables = [_crossovers(sweep)] if sweep.crossovers else []
    tables += [_times(sweep), *(table for metric in RATE_METRICS if (table := _rates(sweep, metric)))]
    return Panel(
        headline=_headline(sweep, margin),
        tables=tables,
        pictures=[_curves(sweep)],
        notes=list(_notes(sweep, margin)),
        method=list(_method(sweep)),
        hides_variants=True,
    )


def _headline(sweep: Sweep, margin: float) -> str:
    steps = sweep.steps
    if len(steps[0].readings) == 1:
        ends = steps if len(steps) < 3 else (steps[0], steps[-1])
        times = (f"{_time(step.readings[0])} at {sweep.label} {size_text(step.size)}" for step in ends)
        return f"{steps[0].readings[0].variant} takes {' and '.join(times)}"
    wrong = wrong_variants(steps)
    right = [reading.variant for reading in steps[0].readings if reading.variant not in wrong]
    if len(right) < 2:
        return f"results differ for {', '.join(wrong)}, so no crossover is named"
    clauses = [_overtaking(sweep, each) for each in sweep.crossovers[-_MAX_IN_HEADLINE:]]
    if len(sweep.crossovers) > _MAX_IN_HEADLINE:
        sentence = f"{len(sweep.crossovers)} crossovers; in the last, {clauses[-1]}"
    else:
        sentence = ", and ".join(clauses) or _no_crossover(sweep, right, margin)
    if wrong:
        return f"{sentence}. Results differ for {', '.join(wrong)}"
    unchecked = sum(any(reading.outputs == "unchecked" for reading in step.readings) for step in steps)
    where = f" at {unchecked} of {len(steps)} sizes" * (unchecked < len(steps))
    return f"{sentence}; results {f'unchecked{where}' if unchecked else 'equal'}"


def _overtaking(sweep: Sweep, crossover: Crossover) -> str:
    bounds = f"{sweep.label} {size_text(crossover.low)} and {size_text(crossover.high)}"
    return f"{crossover.variant} overtakes {crossover.overtaken} between {bounds}"


def _no_crossover(sweep: Sweep, names: Sequence[str], margin: float) -> str:
    steps = sweep.steps
    first, last = size_text(steps[0].size), size_text(steps[-1].size)
    span = f"from {sweep.label} {first} to {last}" if len(steps) > 1 else f"at {sweep.label} {last}"
    opening = f"no crossover found {span}"
    matchups = [
        [matchup for matchup in step.duels if {matchup.variant, matchup.against} <= {*names}]
        for step in steps
    ]
    wins = {
        name: sum(sum(matchup.winner == name for matchup in each) == len(names) - 1 for each in matchups)
        for name in names
    }
    leader = max(wins, key=wins.__getitem__)
    lead = f"{leader} is {'faster' if len(names) == 2 else 'fastest'}"
    if wins[leader] == len(steps):
        return f"{opening}: {lead} at every size measured"
    if wins[leader]:
        return f"{opening}: {lead} at {wins[leader]} of {len(steps)} sizes, and the rest have no winner"
    if all(matchup.verdict == "same" for each in matchups for matchup in each):
        return f"{opening}: the times are the same, within {format_percent(margin)}"
    return f"{opening}: no size has a clear winner"


def _crossovers(sweep: Sweep) -> Table:
    rows = [
        (
            each.variant,
            each.overtaken,
            size_text(min(max(float(f"{each.size:.3g}"), each.low), each.high)),
            *map(size_text, (each.low, each.high)),
        )
        for each in sweep.crossovers
    ]
    columns = words("variant", "overtakes") + numbers(f"at about {sweep.label}", "slower at", "faster at")
    remark = "The last two sizes were measured, and the crossover between them is interpolated."
    return Table("Crossovers", columns, rows, remark)


def _times(sweep: Sweep) -> Table:
    baseline, *others = (reading.variant for reading in sweep.steps[0].readings)
    columns = numbers(sweep.label, baseline, *others, *(f"{name} is" for name in others))
    rows = [
        (
            _size(step),
            *map(_time, step.readings),
            *(_verdict(reading, step.matchup(reading.variant, baseline)) for reading in step.readings[1:]),
        )
        for step in sorted(sweep.steps, key=lambda step: step.refined)  # the user's own sizes first
    ]
    remarks = [f"Verdicts are against {baseline}."] * bool(others)
    remarks += ["* added to narrow a crossover."] * any(step.refined for step in sweep.steps)
    return Table("Time per call", columns, rows, " ".join(remarks))


def _rates(sweep: Sweep, metric: str) -> Table | None:
    if not any(metric in reading.rates for step in sweep.steps for reading in step.readings):
        return None
    columns = numbers(sweep.label, *(reading.variant for reading in sweep.steps[0].readings))
    rows = [
        (
            _size(step),
            *(format_number(each.rates[metric]) if metric in each.rates else "–" for each in step.readings),
        )
        for step in sorted(sweep.steps, key=lambda step: step.refined)
    ]
    return Table(RATE_METRICS[metric], columns, rows)


def _curves(sweep: Sweep) -> Curves:
    wrong, series = wrong_variants(sweep.steps), dict[str, Sequence[Point]]()
    for readings in zip(*(step.readings for step in sweep.steps), strict=True):
        name = readings[0].variant
        series["WRONG: " * (name in wrong) + name] = [
            Point(step.size, each.seconds, each.low, each.high)
            for step, each in zip(sweep.steps, readings, strict=True)
            if each.seconds is not None
        ]
    marks = [(each.size, f"{each.variant} overtakes {each.overtaken}") for each in sweep.crossovers]
    return Curves(f"Time by {sweep.label}", sweep.label, "time per call", series, marks=marks[-_MAX_MARKS:])


def _notes(sweep: Sweep, margin: float) -> Iterator[str]:
    *smaller, largest = sweep.steps
    if missing := [size for size in sweep.sizes if size > largest.size]:
        yield f"Not measured: {_listed(sweep, missing)}."
    if once := [step for step in smaller if step.ran_once]:
        yield f"Ran once at {_listed(sweep, [step.size for step in once])}: {once[0].ran_once}."
    if busy := [step.size for step in smaller if (step.lost_share or 0) > margin]:
        yield f"The cores were busy at {_listed(sweep, busy)}, which may move a crossover."
    yield (
        f"Findings that name no {sweep.label} are for the largest, {size_text(largest.size)}. "
        "So are report.metrics and report.samples."
    )


def _method(sweep: Sweep) -> Iterator[str]:
    added = sum(step.refined for step in sweep.steps)
    more = f", and {added} more to narrow the crossovers" if added else ""
    sizes = counted(len(sweep.steps) - added, "size")
    yield f"{sizes}{more}. Each was a separate check, and making its inputs was not timed."
    if sweep.steps[0].duels:
        yield "A crossover needs a 99% verdict on each side."
        yield "If the lead changes twice between two neighbouring sizes, neither change is seen."


def _listed(sweep: Sweep, sizes: Sequence[float]) -> str:
    more = f" and {len(sizes) - _MAX_SIZES} more" * (len(sizes) > _MAX_SIZES)
    return f"{sweep.label} {'; '.join(map(size_text, sizes[:_MAX_SIZES]))}{more}"


def _size(step: Step) -> str:
    return "* " * step.refined + size_text(step.size)


def _time(reading: Reading) -> str:
    if reading.seconds is None:
        return NOT_MEASURED
    return format_seconds(reading.seconds) + " (one run)" * (not reading.samples)


def _verdict(reading: Reading, matchup: Matchup | None) -> str:
    if reading.outputs == "different":
        return "wrong"
    if matchup is None or matchup.ratio is None:
        return "no verdict"
    return (
        f"{format_number(max(matchup.ratio, 1 / matchup.ratio))}× {matchup.verdict}"
        if matchup.winner
        else matchup.verdict
    )
