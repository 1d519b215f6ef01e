"""Tuning a Python function, with no IPython shell needed."""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from perfnb.api.keywords import with_keywords
from perfnb.api.progress import ProgressBar
from perfnb.api.project import Project
from perfnb.api.report import Report
from perfnb.api.reporting import make_report
from perfnb.api.running import without_own_frames
from perfnb.collect.pausing import unobserved
from perfnb.config.help import takes
from perfnb.config.options import check_name
from perfnb.model.errors import TuningError, UsageError
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.workload import underlying
from perfnb.timing.driving import finish
from perfnb.tuning import engine
from perfnb.tuning.job import Job
from perfnb.tuning.options import SEARCH_OPTIONS, make_job
from perfnb.tuning.subjects import FunctionSubject, check_accepts, wanted


class Searched(NamedTuple):
    report: Report | None
    error: BaseException | None
    """To be raised by the caller, once it has shown the report."""


@takes(SEARCH_OPTIONS, tuning=True)
def tune(
    fn: Callable[..., Any],
    space: Mapping[str, Iterable[Any]],
    name: str | None = None,
    *,
    setup: Callable[..., Any] | None = None,
    quiet: bool = False,
    **options: Any,
) -> Report:
    """Find the parameters with which ``fn(**params)`` is fastest and still right.

    >>> perfnb.tune(blocked_sum, {"block": [64, 128, 256]}).best
    {'block': 128}

    Every configuration must return, and leave in its inputs, what the first one does, or what
    ``reference`` or ``validate`` says. The program is left as one call with the winner would leave it.

    Args:
        fn: The function to tune. It takes the parameters as keywords.
        space: The values to try, by parameter.
        name: The search's name. The default is that of ``fn``.
        setup: Called with the parameters, outside the clock. What it returns is ``fn``'s first argument.
        quiet: Hide the progress bar.

    Returns:
        The :class:`Report`, with the winner in ``best`` and every configuration in ``trials``.

    Raises:
        UsageError: An argument or an option is wrong.
        FormatError: The project's config file cannot be read.
        TuningError: Every configuration failed, or the device is lost. It has the trials as ``report``.
        KeyboardInterrupt: With the trials so far as ``report``.
    """
    for what, function in (("fn", fn), ("setup", setup or fn)):
        if not callable(function):
            raise UsageError(f"{what} must be a function to call, not {type(function).__name__}")
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise UsageError("fn is a generator function, so calling it does no work; wrap the call in list()")
    own_name = str(getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__)).strip("<>")
    title = check_name("search", own_name if name is None else name)
    scope = getattr(underlying(fn), "__globals__", {})
    job = make_job(title, FunctionSubject(fn, setup), space, options, scope)
    _check_parameters(fn, setup, job.configurations[0].params)
    if job.awaits and asyncio._get_running_loop() is not None:
        raise UsageError(
            "an async function cannot be tuned inside a running event loop; await it in %%perftune"
        )
    ipython = sys.modules.get("IPython")
    bar = ProgressBar(ipython and ipython.get_ipython(), title, quiet=quiet)
    try:
        work = run_job(replace(job, progress=bar.update), Project.around())
        report, error = finish(work, awaits=job.awaits)
    finally:
        bar.finish(None)
    if error is not None:
        raise error
    assert report is not None
    return with_keywords(report, SEARCH_OPTIONS)


async def run_job(job: Job, project: Project) -> Searched:
    settings = job.settings._replace(trial_timeout=job.settings.trial_timeout or project.config.trial_timeout)
    job = replace(job, options=project.options_for(job.name, job.options, named=False), settings=settings)
    report = None
    try:
        with unobserved(), Shield(gives_way=True):  # a late interrupt must not cost what has been found
            measurement, findings, best, error = await engine.tune(job)
            report = make_report(project, measurement, findings, best)
    except (KeyboardInterrupt, TuningError, UsageError) as failure:
        error = failure
    if error is not None:
        if error.__cause__ is not None:
            without_own_frames(error.__cause__)
        if report is not None:
            with suppress(AttributeError):
                error.report = report  # type: ignore[attr-defined]
    return Searched(report, error and without_own_frames(error))


def _check_parameters(
    fn: Callable[..., Any], setup: Callable[..., Any] | None, params: dict[str, Any]
) -> None:
    if setup is None:
        check_accepts("fn", fn, **params)
        return
    check_accepts("setup", setup, **wanted(setup, params))
    for unused in sorted(params.keys() - wanted(setup, params).keys() - wanted(fn, params).keys()):
        raise UsageError(f"neither fn nor setup has a parameter {unused!r}")
