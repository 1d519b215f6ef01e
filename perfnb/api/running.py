"""From a plan to a report, and the user's exceptions back to the user."""

import os
from contextlib import nullcontext
from types import TracebackType
from typing import NamedTuple

from perfnb.api.project import Project
from perfnb.api.report import Report
from perfnb.api.reporting import make_report
from perfnb.checks.engine import measure
from perfnb.checks.plan import Outcome, Plan
from perfnb.collect.pausing import unobserved
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.origin import PACKAGE_DIR
from perfnb.timing.observe import CodeRaised


class Finished(NamedTuple):
    report: Report | None
    outcome: Outcome | None
    error: BaseException | None
    """To be raised by the caller: the user's exception, or an interrupt."""


async def run_plan(plan: Plan, project: Project) -> Finished:
    with unobserved(), project.server.serving(plan) if project.server else nullcontext(plan) as served:
        return await _run(served, project)


async def _run(plan: Plan, project: Project) -> Finished:
    pid, report, outcome = os.getpid(), None, None
    try:
        with Shield(gives_way=True):  # a late interrupt must not cost what has been measured
            outcome = await measure(plan)
            # A child that the code forked leaves the golden traces, and the gate, to its parent.
            report = make_report(project if os.getpid() == pid else Project.none(), outcome.measurement)
    except CodeRaised as raised:
        return Finished(None, None, without_own_frames(raised.error))
    except KeyboardInterrupt as interrupt:
        return Finished(report, outcome, without_own_frames(interrupt))
    return Finished(report, outcome, outcome.interrupt and without_own_frames(outcome.interrupt))


def without_own_frames(error: BaseException) -> BaseException:
    """Drop perfnb's frames from the traceback, so that it reads as the plain code's would."""
    kept: list[TracebackType] = []
    entry = error.__traceback__
    while entry is not None:
        if not _is_own(entry):
            kept.append(entry)
        entry = entry.tb_next
    for entry, following in zip(kept, [*kept[1:], None], strict=False):
        entry.tb_next = following
    # An interrupt can land while perfnb handles an exception of its own.
    context = error.__context__
    if isinstance(context, CodeRaised) or (context is not None and _is_own(context.__traceback__)):
        error.__context__ = None
    return error.with_traceback(kept[0] if kept else None)


def _is_own(entry: TracebackType | None) -> bool:
    return entry is not None and entry.tb_frame.f_code.co_filename.startswith(PACKAGE_DIR)
