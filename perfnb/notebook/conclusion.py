"""How a magic fails before it runs anything, and what it does with its report afterwards."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from IPython.core.error import UsageError as ShellUsageError

from perfnb.api.report import Report
from perfnb.api.running import without_own_frames
from perfnb.model import errors
from perfnb.model.errors import PerfCheckFailed, PerfnbError
from perfnb.notebook.exploring import show_explorer
from perfnb.notebook.flags import Flags
from perfnb.notebook.tracebacks import show_plainly

T = TypeVar("T")


class UsageError(errors.UsageError, ShellUsageError):
    """Unlike IPython's own, which goes to stderr, it is saved as the cell's error. It is still one line."""


def planning(shell: Any, plan: Callable[[], T]) -> T:
    try:
        return plan()
    except errors.UsageError as error:
        problem: BaseException = UsageError(str(error))
    except errors.FormatError as error:  # the project's config
        problem = without_own_frames(error)
    except SyntaxError as error:
        problem = error.with_traceback(None)
        show_plainly(shell, problem)
    raise problem


def conclude(shell: Any, flags: Flags, report: Report | None, error: BaseException | None) -> None:
    """Once the card is shown: hand the report over, and raise the error or the failure."""
    if report is not None and flags.widget:
        show_explorer(shell, report)
    if report is not None and flags.variable:
        shell.user_ns[flags.variable] = report
    if error is None and report is not None:
        try:
            for path in flags.exports:
                report.save(path)
            if not flags.warn:
                report.raise_for_status()
        except (PerfnbError, PerfCheckFailed) as failure:
            error = without_own_frames(failure)
    if error is not None:
        show_plainly(shell, error)
        raise error
