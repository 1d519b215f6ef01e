"""Checking Python functions, with no IPython shell needed."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar

from perfnb.api.keywords import with_keywords
from perfnb.api.project import Project
from perfnb.api.report import Report
from perfnb.api.running import run_plan, without_own_frames
from perfnb.checks.engine import measure
from perfnb.checks.plan import Plan
from perfnb.collect.pausing import unobserved
from perfnb.config.help import takes
from perfnb.config.options import CHECK_OPTIONS, check_name, make_options
from perfnb.model.errors import UsageError
from perfnb.model.measurement import Measurement
from perfnb.sandbox.workload import function_workload
from perfnb.timing.driving import finish
from perfnb.timing.observe import CodeRaised

Functions = Mapping[str, Callable[[], Any]]
T = TypeVar("T")


@takes(CHECK_OPTIONS)
def check(fn: Callable[[], Any], name: str | None = None, **options: Any) -> Report:
    """Measure a function that takes no arguments, and hold it against its budgets.

    >>> perfnb.check(load, budgets=["time<2ms", "syscalls<=200"]).raise_for_status()

    The function is called many times, but the program is left as one call would leave it. If it has side
    effects, it is called only once.

    Args:
        fn: The function to measure. An ``async def`` is awaited.
        name: The check's name, which selects its configured budgets and its golden trace.
            Without one, the check is named after ``fn`` and has no golden trace.

    Returns:
        The :class:`Report`. A failed check is returned, and not raised.

    Raises:
        UsageError: An argument or an option is wrong. Nothing has run.
        FormatError: The project's config file cannot be read.
        BaseException: Whatever the measured code raises. An interrupt has the figures so far as ``report``.
    """
    own_name = str(getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__)).strip("<>")
    title = own_name if name is None else name
    return run_functions(title, {title: fn}, options, Project.around(), named=name is not None)


@takes(CHECK_OPTIONS)
def compare(variants: Mapping[str, Callable[[], Any]], name: str | None = None, **options: Any) -> Report:
    """Time functions in pairs against the first, and compare what they return and what they change.

    >>> perfnb.compare({"old": f, "new": g}, expect="faster").comparisons

    Each starts from the same state, and the program is left as one call of the last would leave it.

    Args:
        variants: Two or more functions without arguments, by name. The first is the baseline.
        name: The check's name, which selects its configured budgets and its golden trace.

    Returns:
        The :class:`Report`, with the ratios in ``comparisons``. A failed check is returned, and not raised.

    Raises:
        UsageError: An argument or an option is wrong. Nothing has run.
        FormatError: The project's config file cannot be read.
        BaseException: Whatever the measured code raises. An interrupt has the figures so far as ``report``.
    """
    title = " vs ".join(map(str, check_variants(variants))) if name is None else name
    return run_functions(title, check_variants(variants), options, Project.around(), named=name is not None)


def check_variants(variants: Functions) -> Functions:
    if not isinstance(variants, Mapping) or len(variants) < 2:
        raise UsageError('compare takes a dict of two or more functions, as in {"old": f, "new": g}')
    return variants


def run_functions(
    name: str,
    functions: Functions,
    keywords: Mapping[str, object],
    project: Project,
    *,
    named: bool,
    show: Callable[[Any], None] = lambda value: None,
) -> Report:
    """Check functions as variants. ``show`` is given what the last function's real run returned."""
    options = make_options(keywords)
    workloads = tuple(function_workload(check_name("variant", key), fn) for key, fn in functions.items())
    if options.expect and len(workloads) < 2:
        raise UsageError("expect needs a baseline to compare with; use perfnb.compare")
    plan = project.shape(Plan(check_name("check", name), options, workloads, named=named, show=show))
    report, _, error = drive(plan, lambda: run_plan(plan, project))
    return deliver(report, error)


def drive(plan: Plan, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run the plan's coroutine to its end, in an event loop only if the user's code needs one."""
    if plan.awaits and asyncio._get_running_loop() is not None:
        raise UsageError(
            "an async function cannot be checked inside a running event loop; use %perfcheck await f()"
        )
    return finish(start(), awaits=plan.awaits)


def measured(plan: Plan) -> tuple[Measurement | None, BaseException | None]:
    """The measurement, not yet judged, and the exception or interrupt that the caller is to raise."""
    try:
        with unobserved():
            outcome = drive(plan, lambda: measure(plan))
    except CodeRaised as raised:
        return None, without_own_frames(raised.error)
    except KeyboardInterrupt as interrupt:
        return None, without_own_frames(interrupt)
    return outcome.measurement, outcome.interrupt and without_own_frames(outcome.interrupt)


def deliver(report: Report | None, error: BaseException | None) -> Report:
    if error is None:
        assert report is not None
        return with_keywords(report, CHECK_OPTIONS)
    if report is not None:
        error.report = report  # type: ignore[attr-defined]  # an interrupt keeps the samples so far
    raise error
