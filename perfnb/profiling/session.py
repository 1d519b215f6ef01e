"""A process's one watcher, and the kernel's side of ``perfnb profile``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from perfnb.model.cells import NotebookProfile
from perfnb.model.errors import PerfnbError
from perfnb.model.lines import LineProfile
from perfnb.model.units import counted
from perfnb.profiling.cell_log import CellRun
from perfnb.profiling.messages import Mailbox
from perfnb.profiling.watcher import Watcher

if TYPE_CHECKING:
    from perfnb.profiling.stacks import NotebookStacks


class Session:
    """Owns the process's watcher.

    Under ``perfnb profile``, a notebook's own ``%perfwatch`` leaves it alone.
    """

    def __init__(self) -> None:
        self._watcher: Watcher | None = None
        self._mailbox: Mailbox | None = None
        self._stacks: NotebookStacks | None = None
        self._lost = 0

    def watch(self, shell: Any) -> None:
        self._watcher = self._watcher or Watcher(shell)
        self._watcher.start()

    def stop(self, *, forget: bool = False) -> None:
        if self._watcher and not self._mailbox:
            self._watcher.stop()
            self._watcher = None if forget else self._watcher

    def profile(self) -> NotebookProfile | None:
        """The profile so far, or ``None`` if nothing has been watched."""
        return self._watcher.profile() if self._watcher else None

    def begin_notebook(self, shell: Any, folder: str, *, flamegraph: bool) -> None:
        self.stop(forget=True)
        self._mailbox = mailbox = Mailbox(Path(folder))

        def send(run: CellRun) -> None:
            try:
                mailbox.put_run(run)
            except (OSError, PerfnbError):  # a full disk must not fail the notebook
                self._lost += run.cost.ending != "unfinished"

        if flamegraph:
            from perfnb.profiling.stacks import NotebookStacks

            self._stacks = NotebookStacks(shell)
        self._watcher = Watcher(shell, on_run=send)
        self._watcher.start()

    def end_notebook(self) -> None:
        assert self._watcher and self._mailbox
        stacks = self._stacks and self._stacks.finish()
        self._watcher.stop()
        closing = replace(
            self._watcher.profile(), cells=(), lines=LineProfile((), 0.0, 0), timeline=(), notes=()
        )
        if isinstance(stacks, str):
            closing = replace(closing, notes=(f"There is no flamegraph: {stacks}.",))
        else:
            closing = replace(closing, stacks=stacks and self._watcher.files.stacks_as_typed(stacks))
        self._mailbox.put_closing(closing)
        if self._lost:
            raise PerfnbError(
                f"the figures of {counted(self._lost, 'cell')} could not be saved; free some disk space"
            )


SESSION = Session()
