"""Tables of cases, sweeps and their crossovers, as frames. Other checks give no rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from perfnb.model.cases import CASE_COLUMNS, Cell, Step
from perfnb.model.check import Check
from perfnb.model.metrics import RATE_METRICS
from perfnb.render.frames import REAL, TEXT, WHOLE, make_frame, values_of

Rows = Iterable[tuple[Any, ...]]


def cases(checks: Sequence[Check]) -> pd.DataFrame:
    tables = [(check, table) for check in checks if (table := check.measurement.cases)]
    measured = {metric for check, _ in tables for figures in check.figures.values() for metric in figures}
    own = [name for name in CASE_COLUMNS if name not in RATE_METRICS or name in measured]
    cells = [table.columns.get(name, {}) for check, table in tables for name in check.figures]
    headings = [*dict.fromkeys(heading for _, table in tables for heading in table.headings)]

    def rows(check: Check) -> Rows:
        table = check.measurement.cases
        for index, variant in enumerate(check.measurement.variants if table else ()):
            figures, users = check.figures[variant.name], table.columns.get(variant.name, {}) if table else {}
            values = values_of(figures)
            if time := figures.get("time"):
                values |= {"low": time.low, "high": time.high}
                values["calls_per_s"] = 1 / time.value if time.value else None
            values["samples"] = check.measurement.samples.variant.count(index)
            yield variant.name, *map(values.get, own), *map(users.get, headings)

    columns = {"case": TEXT} | dict.fromkeys(own, REAL) | {"samples": WHOLE}
    columns |= {heading: _kind([row.get(heading) for row in cells]) for heading in headings}
    return make_frame(checks, rows, columns, "case")


def sweep(checks: Sequence[Check]) -> pd.DataFrame:
    steps = [step for check in checks for step in _steps(check)]
    stated = {metric for step in steps for reading in step.readings for metric in reading.rates}
    rates = [metric for metric in RATE_METRICS if metric in stated]

    def rows(check: Check) -> Rows:
        for step in _steps(check):
            for one in step.readings:
                matchup = step.matchup(one.variant, step.readings[0].variant)
                versus = (
                    (matchup.ratio, matchup.low, matchup.high, matchup.verdict) if matchup else (None,) * 4
                )
                timed = (one.seconds, one.low, one.high, *map(one.rates.get, rates))
                yield (
                    step.size,
                    one.variant,
                    *timed,
                    *versus,
                    one.outputs,
                    one.memory,
                    None if one.memory is None else one.memory_is_bound,
                    one.samples,
                    step.refined,
                )

    columns = {"size": _size_kind(steps), "variant": TEXT}
    columns |= dict.fromkeys(("time", "low", "high", *rates, "ratio", "ratio_low", "ratio_high"), REAL)
    columns |= {"verdict": TEXT, "outputs": TEXT, "memory": REAL, "memory_is_bound": REAL}
    columns |= {"samples": WHOLE, "refined": "bool"}
    return make_frame(checks, rows, columns)


def crossovers(checks: Sequence[Check]) -> pd.DataFrame:
    def rows(check: Check) -> Rows:
        for each in check.measurement.sweep.crossovers if check.measurement.sweep else ():
            yield each.variant, each.overtaken, each.size, each.low, each.high

    kind = _size_kind([step for check in checks for step in _steps(check)])
    return make_frame(
        checks, rows, {"variant": TEXT, "overtakes": TEXT, "size": REAL, "low": kind, "high": kind}
    )


def _steps(check: Check) -> Sequence[Step]:
    return check.measurement.sweep.steps if check.measurement.sweep else ()


def _size_kind(steps: Sequence[Step]) -> str:
    return WHOLE if all(isinstance(step.size, int) for step in steps) else REAL


def _kind(cells: Sequence[Cell | None]) -> str:
    kinds = set(map(type, cells))
    if kinds in ({bool}, {int}):
        return "bool" if bool in kinds else WHOLE
    return TEXT if kinds & {str, bool} else REAL
