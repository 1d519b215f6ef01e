"""The files through which a profiled kernel reports, so that its results survive if it dies."""

import os
from pathlib import Path

from perfnb.formats.files import append_whole
from perfnb.model.cells import NotebookProfile
from perfnb.model.record import from_message, to_message
from perfnb.profiling.cell_log import CellRun


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self._runs, self._checkpoint, self._closing = (
            folder / "runs",
            folder / "checkpoint",
            folder / "closing",
        )

    def put_run(self, run: CellRun) -> None:
        if run.cost.ending == "unfinished":
            _replace(self._checkpoint, run)
            return
        append_whole(self._runs, to_message(run) + "\n")

    def put_closing(self, profile: NotebookProfile) -> None:
        """Write what is known only at the end: the variables, the flamegraph and the machine."""
        _replace(self._closing, profile)

    def runs(self) -> list[CellRun]:
        """Read the cells' runs, in order. The last is a checkpoint if its cell never ended."""
        lines = self._runs.read_text("ascii").split("\n")[:-1] if self._runs.exists() else []
        runs = [from_message(line, CellRun) for line in lines]
        if self._checkpoint.exists():
            last = from_message(self._checkpoint.read_bytes(), CellRun)
            runs += [last] if not runs or last.cost.number > runs[-1].cost.number else []
        return runs

    def closing(self) -> NotebookProfile | None:
        return from_message(self._closing.read_bytes(), NotebookProfile) if self._closing.exists() else None


def _replace(path: Path, record: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(to_message(record), "ascii")
    os.replace(draft, path)
