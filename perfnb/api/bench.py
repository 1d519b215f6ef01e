"""Tables of named cases, whose results differ by design."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from msgspec.structs import replace

from perfnb.api.functions import Functions, deliver, measured
from perfnb.api.project import Project
from perfnb.api.report import Report
from perfnb.api.reporting import make_report
from perfnb.checks.plan import Plan
from perfnb.config.help import takes
from perfnb.config.options import CHECK_OPTIONS, check_name
from perfnb.config.table import only, options_of
from perfnb.model.check import Finding
from perfnb.model.errors import UsageError
from perfnb.model.options import Options
from perfnb.sandbox.workload import function_workload
from perfnb.tables.columns import ColumnReader
from perfnb.tables.options import Columns, check_columns, table_options

_OPTIONS = options_of("bench", Options)


@takes(_OPTIONS)
def bench(
    cases: Functions,
    name: str | None = None,
    *,
    columns: Columns | None = None,
    warmup: int | str = 0,
    **options: Any,
) -> Report:
    """Time functions that do different things, in interleaved rounds. There is no baseline.

    >>> perfnb.bench({"gemm_64": f, "softmax": g}, columns={"bytes": len}, budgets="time<1ms").cases

    Budgets apply to every case. ``flops`` and ``bytes`` take a number, a function of the result, or a dict
    of those by case.

    Args:
        cases: Functions without arguments, by name.
        name: The check's name, which selects its configured budgets and its golden trace.
        columns: Figures of your own: functions of a result by heading, or one function that returns a dict.
        warmup: The untimed calls of each function: a number, or a time such as "50ms".

    Returns:
        The :class:`Report`, with the table in ``cases``.

    Raises:
        UsageError: An argument or an option is wrong. Nothing has run.
        FormatError: The project's config file cannot be read.
        BaseException: Whatever the measured code raises. An interrupt has the figures so far as ``report``.
    """
    if not isinstance(cases, Mapping) or not cases:
        raise UsageError('bench takes a dict of functions, as in {"gemm_64": f, "softmax": g}')
    for keyword, value in only(options, set(CHECK_OPTIONS) - set(_OPTIONS)).items():
        if value is not None and keyword != "no_compare":
            raise UsageError(f"cases are not compared, so {keyword} does not apply; use perfnb.compare")
    check_columns(columns)
    workloads = tuple(function_workload(check_name("case", key), fn) for key, fn in cases.items())
    validated, work = table_options(options | {"no_compare": True}, list(cases), "none", warmup)
    title = "bench" if name is None else check_name("check", name)
    reader, project = ColumnReader(columns, work), Project.around()
    plan = project.shape(Plan(title, validated, workloads, named=name is not None, observer=reader))
    with project.server.serving(plan) if project.server else nullcontext(plan) as served:
        measurement, error = measured(served)
    if measurement is None:
        return deliver(None, error)
    measurement = replace(
        measurement,
        options=replace(measurement.options, variant_work=reader.work),
        variants=tuple(replace(variant, outputs=None) for variant in measurement.variants),
        cases=reader.table,
    )
    problems = tuple(Finding("columns", "warn", problem) for problem in reader.problems)
    return deliver(make_report(project, measurement, problems), error)
