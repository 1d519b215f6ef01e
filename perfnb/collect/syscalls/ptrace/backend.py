"""The traced process's side of a back end."""

from __future__ import annotations

from types import CodeType


class Backend:
    """Names the helper to start. With ptrace, the traced process has nothing to set up or undo."""

    helper = "perfnb.collect.syscalls.ptrace.main"
    """The module whose ``main`` the helper process runs."""
    slows_timed_runs = False
    """Whether closing must wait until calls have their usual speed."""

    def prepare(self, cell: list[CodeType], others: list[CodeType]) -> None:
        """Get ready to find the lines of ``cell``. Calls under ``others`` are counted apart."""

    def settings(self) -> object:
        """What this back end's helper needs beyond the common request."""
        return None

    def end_run(self) -> None:
        """The traced code has just finished."""

    def restore(self) -> None:
        """Undo ``prepare``."""
