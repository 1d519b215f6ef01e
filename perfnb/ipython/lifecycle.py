"""The steps that both magics share: reporting mistakes, holding interrupts, and delivering the report."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from IPython.core.error import UsageError as ShellUsageError

from perfnb.api.report import Report
from perfnb.api.running import without_own_frames
from perfnb.ipython.explorer import show_explorer
from perfnb.ipython.flags import Flags
from perfnb.ipython.tracebacks import is_shown_plainly, show_plainly
from perfnb.model import errors
from perfnb.model.errors import PerfCheckFailed, PerfnbError
from perfnb.render.escaping import escape_controls
from perfnb.sandbox.interrupts import Shield

T = TypeVar("T")


class UsageError(errors.UsageError, ShellUsageError):
    """A one-line usage error that is saved as the cell's error. IPython's own only goes to stderr."""


def with_plain_errors(shell: Any, plan: Callable[[], T]) -> T:
    """Call ``plan``, and raise a user's mistake without perfnb's frames."""
    try:
        return plan()
    except errors.UsageError as error:
        problem: BaseException = UsageError(str(error))
    except errors.FormatError as error:  # the project's config
        problem = without_own_frames(error)
    except (SyntaxError, KeyboardInterrupt) as error:
        problem = error.with_traceback(None)
        show_plainly(shell, problem)
    except FileNotFoundError:
        if _has_working_directory():
            raise
        problem = UsageError("the working directory has been deleted; leave it with %cd")
    raise problem


def _has_working_directory() -> bool:
    try:
        return bool(os.getcwd())
    except FileNotFoundError:
        return False


@contextmanager
def deferring_interrupts(shell: Any) -> Iterator[Shield]:
    """Hold back an interrupt that the engine does not handle, until the report has been delivered."""
    try:
        with Shield(gives_way=True) as shield:
            yield shield
    except KeyboardInterrupt as interrupt:
        if not is_shown_plainly(shell):
            show_plainly(shell, interrupt.with_traceback(None))
        raise


async def raise_deferred_interrupt(shell: Any, shield: Shield) -> None:
    """Raise an interrupt that was held back. In a cell that awaits, it arrives as the task's cancellation."""
    try:
        await shield.heard()
    except asyncio.CancelledError as interrupt:
        show_plainly(shell, interrupt.with_traceback(None))
        raise


def deliver_report(shell: Any, flags: Flags, report: Report | None, error: BaseException | None) -> None:
    """Store and export the report as the flags ask, and then raise the error or the failed check."""
    if report is not None and flags.widget:
        show_explorer(shell, report)
    if report is not None and flags.variable:
        shell.user_ns[flags.variable] = report
    if error is not None:
        for path in flags.exports:
            left = " The file there is an older one." * os.path.exists(path)
            _say(shell, f"{path} was not written, because the cell did not finish.{left}")
    elif report is not None:
        try:
            _export(shell, report, flags.exports)
            if not flags.warn:
                report.raise_for_status()
        except (PerfnbError, PerfCheckFailed) as failure:
            error = without_own_frames(failure)
    if error is not None:
        show_plainly(shell, error)
        raise error


def _say(shell: Any, text: str) -> None:
    """As an output of its own, since the cell may have redirected or closed ``sys.stdout``."""
    shell.display_pub.publish({"text/plain": escape_controls(text)}, {})


def _export(shell: Any, report: Report, paths: tuple[Path, ...]) -> None:
    """Write the report to each path and say so, continuing past any that cannot be written."""
    failures = []
    for path in paths:
        try:
            _say(shell, f"Saved {report.save(path)}")
        except PerfnbError as failure:
            failures.append(failure)
    if failures:
        raise type(failures[0])("; ".join(map(str, failures)))
